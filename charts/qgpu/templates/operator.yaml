{{- if not (or .Values.policy.weights.memory .Values.policy.weights.core) }}
{{- fail "policy.weights.memory and policy.weights.core are both 0; give one of them a weight" }}
{{- end }}
{{- $policy := dict "replicaSpread" "none" "shareWith" "anyone" "evictFromFailedCards" false "steerScaleIn" false "reserveAfterSeconds" 0 }}
{{- $policy = mergeOverwrite $policy (dict "defragmentation" (dict "automatic" false "movesPerHour" 20)) .Values.policy }}
{{- range list "preferModels" "models" }}
{{- /* Helm reads 4090 as a number, and `--set KEY={}` as one empty text. */}}
{{- $_ := set $policy . (get $policy . | default list | toStrings | compact) }}
{{- end }}
{{- $scheduler := include "qgpu.scheduler" . | fromJson }}
{{- $framework := $scheduler.framework }}
{{- $ports := include "qgpu.ports" . | fromJson }}
{{- $hostNetwork := .Values.operator.hostNetwork }}
{{- $schedulerConfiguration := include "qgpu.schedulerConfiguration" . -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: qgpu-scheduler
  namespace: {{ .Release.Namespace | quote }}
data:
  config.yaml: | {{- $schedulerConfiguration | trim | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: qgpu-operator
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "qgpu.selector" "operator" | nindent 4 }}
    {{- include "qgpu.labels" . | nindent 4 }}
  {{- with $scheduler.ignored }}
  annotations:
    qgpu.io/ignored-values: {{ toJson . | quote }}
  {{- end }}
spec:
  replicas: {{ .Values.operator.replicas }}
  strategy:
    {{- if $hostNetwork }}
    # A further pod would wait for ever where every node already has a replica on its ports.
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
    {{- else }}
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
    {{- end }}
  selector:
    matchLabels: {{- include "qgpu.selector" "operator" | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "qgpu.selector" "operator" | nindent 8 }}
        {{- include "qgpu.labels" . | nindent 8 }}
      annotations:
        {{- $annotations := dict "checksum/scheduler" (sha256sum $schedulerConfiguration) }}
        {{- if $framework }}
        {{- $built := include "qgpu.file" (list . "scheduler-framework.yaml") | fromYaml }}
        {{- $_ := set $annotations "qgpu.io/scheduler-version" $built.version }}
        {{- $_ := set $annotations "qgpu.io/scheduler-clusters" (join "," $built.clusters) }}
        {{- end }}
        {{- $usual := dict "kubectl.kubernetes.io/default-container" "operator" }}
        {{- mergeOverwrite $usual (.Values.operator.podAnnotations | default dict) $annotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: qgpu-operator
      {{- if $hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      {{- include "qgpu.pullSecrets" . | nindent 6 }}
      priorityClassName: {{ .Values.operator.priorityClassName | quote }}
      nodeSelector: {{ toJson .Values.operator.nodeSelector }}
      tolerations: {{ toJson .Values.operator.tolerations }}
      affinity:
        {{- with .Values.operator.affinity }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{- include "qgpu.selector" "operator" | nindent 20 }}
        {{- end }}
      # As a sidecar the operator is ready before its scheduler can take the lead, and outlives it.
      initContainers:
        - name: operator
          restartPolicy: Always
          {{- include "qgpu.image" . | nindent 10 }}
          command: [qgpu-operator]
          args:
            - --namespace={{ .Release.Namespace }}
            - {{ printf "--default-policy=%s" (toJson $policy) | quote }}
            - --memory-unit={{ .Values.memoryUnit }}
            - --handover={{ include "qgpu.handover" . }}
            - --log-level={{ .Values.logLevel }}
            - --certificate-seconds={{ int64 .Values.admission.certificateSeconds }}
            - --webhook-port={{ $ports.webhook }}
            - --readiness-port={{ $ports.metrics }}
            - --liveness-port={{ $ports.liveness }}
            - --extender-port={{ $ports.extender }}
            {{- if $hostNetwork }}
            - --extender-tls-dir=/run/qgpu
            {{- end }}
            {{- if .Values.admission.certManager.enabled }}
            - --external-certificate
            {{- end }}
            {{- if .Values.admission.translateNvidiaGpu }}
            - --translate-nvidia-gpu
            {{- end }}
            {{- with .Values.plugin.runtimeClassName }}
            - {{ printf "--runtime-class=%s" . | quote }}
            {{- end }}
            {{- if include "qgpu.dra" . }}
            - --dra
            {{- end }}
            {{- if (.Values.driverUpgrades).evictPods }}
            - --evict-for-driver-upgrades
            {{- end }}
            {{- range .Values.admission.privilegedNamespaces }}
            - {{ printf "--privileged-namespace=%s" . | quote }}
            {{- end }}
          env:
            - {name: QGPU_POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
          ports:
            - {name: webhook, containerPort: {{ $ports.webhook }}}
            - {name: metrics, containerPort: {{ $ports.metrics }}}
            {{- if $hostNetwork }}
            - {name: liveness, containerPort: {{ $ports.liveness }}}
            - {name: extender, containerPort: {{ $ports.extender }}}
            {{- end }}
          startupProbe:
            httpGet: {path: /readyz, port: {{ $ports.metrics }}}
            periodSeconds: 1
            failureThreshold: 600
          readinessProbe:
            httpGet: {path: /readyz, port: {{ $ports.metrics }}}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: {{ $ports.liveness }}}
            timeoutSeconds: 5
          lifecycle:
            preStop: {sleep: {seconds: 3}} # until the API servers have stopped calling this replica
          resources: {{ toJson .Values.operator.resources }}
          {{- include "qgpu.nonRoot" . | nindent 10 }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if $hostNetwork }}
            - {name: extender-tls, mountPath: /run/qgpu}
            {{- end }}
      containers:
        - name: kube-scheduler
          {{- include (ternary "qgpu.image" "qgpu.schedulerImage" $framework) . | nindent 10 }}
          command:
            - {{ ternary "qgpu-scheduler" "kube-scheduler" $framework }}
            - --config=/etc/qgpu/config.yaml
            - --secure-port={{ $ports.scheduler }}
            - --authentication-skip-lookup=true
            {{- range $scheduler.flags }}
            - {{ quote . }}
            {{- end }}
            {{- if $scheduler.follows }}
            - --emulated-version=$(EMULATED_VERSION)
            {{- end }}
          env:
            # Filtering every node makes much garbage. A memory limit was sized for Go's default, so that stays.
            - {name: GOGC, value: {{ dig "limits" "memory" "" (.Values.scheduler.resources | default dict) | empty | ternary "200" "100" | quote }}}
            {{- if $scheduler.follows }}
            # The operator annotates its pod before this container starts. Empty means no emulation.
            - name: EMULATED_VERSION
              valueFrom: {fieldRef: {fieldPath: "metadata.annotations['qgpu.io/emulated-version']"}}
            {{- end }}
          # On the host's network this keeps replicas apart: older schedulers overlook a sidecar's ports.
          ports:
            - {name: scheduler, containerPort: {{ $ports.scheduler }}}
          # A leader and a standby both pass once they have read the cluster. One that cannot is never Ready.
          startupProbe:
            httpGet: {path: {{ $scheduler.readiness }}, port: {{ $ports.scheduler }}, scheme: HTTPS}
            periodSeconds: 1
            timeoutSeconds: 3
            failureThreshold: 600
          readinessProbe:
            httpGet: {path: {{ $scheduler.readiness }}, port: {{ $ports.scheduler }}, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 5
          # It probes the operator: a scheduler whose operator is down is stopped, and so gives up the lead.
          livenessProbe:
            httpGet: {path: /readyz, port: {{ $ports.metrics }}}
            periodSeconds: 2
            timeoutSeconds: 2
          resources: {{ toJson .Values.scheduler.resources }}
          {{- include "qgpu.nonRoot" . | nindent 10 }}
          volumeMounts:
            - {name: scheduler, mountPath: /etc/qgpu, readOnly: true}
            {{- if $hostNetwork }}
            - {name: extender-tls, mountPath: /run/qgpu, readOnly: true}
            {{- end }}
      volumes:
        - {name: scheduler, configMap: {name: qgpu-scheduler}}
        - {name: tmp, emptyDir: {medium: Memory, sizeLimit: 1Mi}}
        {{- if $hostNetwork }}
        - {name: extender-tls, emptyDir: {medium: Memory, sizeLimit: 1Mi}}
        {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: qgpu-operator
  namespace: {{ .Release.Namespace | quote }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "qgpu.selector" "operator" | nindent 6 }}
