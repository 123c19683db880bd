{{/* The cluster's version as v1.MINOR.PATCH. Argo CD gives Helm no patch, so the first sound one stands in. */}}
{{- define "qgpu.clusterVersion" -}}
{{- $version := regexFind "[0-9]+\\.[0-9]+(\\.[0-9]+)?" .Capabilities.KubeVersion.Version -}}
{{- if eq $version "1.30" -}}
v1.30.2 {{- /* Earlier schedulers try to preempt on every node that an extender has refused. */ -}}
{{- else -}}
v{{ $version }}{{ if eq (splitList "." $version | len) 2 }}.0{{ end }}
{{- end -}}
{{- end }}

{{- define "qgpu.schedulerImage" -}}
{{- $image := .Values.scheduler.image -}}
{{- if and $image.digest (not $image.tag) -}}
{{- fail "scheduler.image.digest is set without scheduler.image.tag; give the tag of that image too, such as v1.37.2" -}}
{{- end -}}
{{- include "qgpu.reference" (list . $image.repository ($image.tag | default (include "qgpu.clusterVersion" .)) $image.digest) -}}
{{- end }}

{{/*
How the scheduler runs on this cluster, as JSON:

  framework  whether it is the one in the qGPU image
  flags      its flags, apart from its configuration and its port
  follows    whether it emulates the version that the operator finds
  readiness  the path that answers once it can schedule
  minor      the minor version of its program
  ignored    the values that cannot be honoured, each with the reason

A stored value must not block an upgrade, so one that the cluster has outgrown gives way to the default.
*/}}
{{- define "qgpu.scheduler" -}}
{{- $values := .Values.scheduler -}}
{{- $cluster := include "qgpu.clusterVersion" . | regexFind "1\\.[0-9]+" -}}
{{- $ignored := dict -}}

{{- $framework := eq (toString $values.mode) "framework" -}}
{{- $built := include "qgpu.file" (list . "scheduler-framework.yaml") | fromYaml -}}
{{- if and $framework (not (has $cluster $built.clusters)) -}}
{{- $why := printf "it supports Kubernetes %s to %s, and this cluster is %s" (first $built.clusters) (last $built.clusters) $cluster -}}
{{- if and .Release.IsInstall (semverCompare (printf "<%s" (first $built.clusters)) $cluster) -}}
{{- fail (printf "scheduler.mode=framework cannot be installed: %s; set scheduler.mode=extender, which follows the cluster's version" $why) -}}
{{- end -}}
{{- $framework = false -}}
{{- $_ := set $ignored "scheduler.mode=framework" (printf "%s, so the extender runs instead" $why) -}}
{{- else if and $framework .Values.operator.hostNetwork -}}
{{- $framework = false -}}
{{- $_ := set $ignored "scheduler.mode=framework" "it cannot authenticate to the operator, as operator.hostNetwork demands, so the extender runs instead" -}}
{{- end -}}

{{- $version := regexFind "^v?1\\.[0-9]+" (toString $values.image.tag) | trimPrefix "v" | default $cluster -}}
{{- $minor := ternary $built.version $version $framework | splitList "." | rest | first | atoi -}}
{{- $flags := list -}}
{{- $hints := toString $values.queueingHints -}}
{{- if and (not $framework) (or (eq $hints "false") (and (ne $hints "true") (has $minor (list 32 33)))) -}}
{{- if gt $minor 34 -}}
{{- $_ := set $ignored "scheduler.queueingHints=false" (printf "kube-scheduler %s cannot turn its hints off" $version) -}}
{{- else if eq $minor 34 -}}
{{- /* The hints are locked on from 1.34. As 1.33 it would overlook a pod's own `resources`, and overfill nodes. */ -}}
{{- $flags = list "--feature-gates=SchedulerQueueingHints=false,PodLevelResources=true" "--emulated-version=1.33" -}}
{{- else -}}
{{- $flags = list "--feature-gates=SchedulerQueueingHints=false" -}}
{{- end -}}
{{- end -}}
{{- range $gate, $on := $values.featureGates }}{{ $flags = append $flags (printf "--feature-gates=%s=%t" $gate $on) }}{{ end -}}
{{- $extra := $values.extraArgs | default list -}}
{{- if contains "--emulated-version" (join " " $extra) }}{{ $flags = without $flags "--emulated-version=1.33" }}{{ end -}}
{{- $flags = concat $flags $extra -}}

{{- /* Emulation reaches back to 1.31, and /readyz came with it. The framework's scheduler finds the version itself. */ -}}
{{- $follows := and (not $framework) (gt $minor 31) (not (contains "--emulated-version" (join " " $flags))) -}}
{{- $readiness := ge $minor 31 | ternary "/readyz" "/healthz" -}}
{{ dict "framework" $framework "flags" $flags "follows" $follows "readiness" $readiness "minor" $minor "ignored" $ignored | toJson }}
{{- end }}

{{/* "true" if qGPU is a DRA driver too, and otherwise empty. */}}
{{- define "qgpu.dra" -}}
{{- if dig "enabled" false (.Values.dra | default dict) -}}
{{- $cluster := include "qgpu.clusterVersion" . -}}
{{- if semverCompare "<1.36" $cluster -}}
{{- fail (printf "dra.enabled needs Kubernetes 1.36 or later, where claims can share a device, and this cluster is %s; set dra.enabled=false" $cluster) -}}
{{- end -}}
true
{{- end -}}
{{- end }}

{{/* kube-scheduler's configuration. */}}
{{- define "qgpu.schedulerConfiguration" -}}
{{- $configuration := include "qgpu.file" (list . "scheduler.yaml") | fromYaml -}}
{{- $extender := first $configuration.extenders -}}
{{- $scheduler := include "qgpu.scheduler" . | fromJson -}}
{{- if $scheduler.framework -}}
{{- $changes := include "qgpu.file" (list . "scheduler-framework.yaml") | fromYaml -}}
{{- range $key, $value := $changes.profile }}{{ $_ := set (first $configuration.profiles) $key $value }}{{ end -}}
{{- range $key, $value := $changes.extender }}{{ $_ := set $extender $key $value }}{{ end -}}
{{- $_ := set $configuration "extenders" (list $extender) -}}
{{- end -}}
{{- if ge (int $scheduler.minor) 37 -}}
{{- /*
qGPU places a PodGroup as a gang of its own. With GenericWorkload on, kube-scheduler's gang plugin would drop
a group without telling the extender, and its group preemption would delete pods without asking qGPU.
*/ -}}
{{- $profile := first $configuration.profiles -}}
{{- $disabled := append (dig "plugins" "multiPoint" "disabled" list $profile) (dict "name" "GangScheduling") -}}
{{- $plugins := dict "multiPoint" (dict "disabled" $disabled) "podGroupPostFilter" (dict "disabled" (list (dict "name" "DefaultPreemption"))) -}}
{{- $_ := mergeOverwrite $profile (dict "plugins" $plugins) -}}
{{- end -}}
{{- if include "qgpu.dra" . -}}
{{- /* The stock allocator would choose these pods' cards, and keep those that do not fit from qGPU. */ -}}
{{- $profile := first $configuration.profiles | deepCopy -}}
{{- $disabled := append (dig "plugins" "multiPoint" "disabled" list $profile) (dict "name" "DynamicResources") -}}
{{- $changes := dict "schedulerName" "qgpu-claim-scheduler" "plugins" (dict "multiPoint" (dict "disabled" $disabled)) -}}
{{- $_ := set $configuration "profiles" (append $configuration.profiles (mergeOverwrite $profile $changes)) -}}
{{- end -}}
{{- range $extender := $configuration.extenders -}}
{{- $scheme := "http" -}}
{{- if $.Values.operator.hostNetwork -}}
{{- $scheme = "https" -}}
{{- $certificate := "/run/qgpu/tls.crt" -}}
{{- $_ := set $extender "enableHTTPS" true -}}
{{- $_ := set $extender "tlsConfig" (dict "caFile" $certificate "certFile" $certificate "keyFile" "/run/qgpu/tls.key") -}}
{{- end -}}
{{- $_ := set $extender "urlPrefix" (printf "%s://127.0.0.1:%d" $scheme (int (include "qgpu.ports" $ | fromJson).extender)) -}}
{{- end -}}
{{ toYaml $configuration }}
{{- end }}
