apiVersion: v1
kind: Service
metadata:
  name: qgpu-webhook
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "qgpu.selector" "operator" | nindent 4 }}
    {{- include "qgpu.labels" . | nindent 4 }}
spec:
  selector: {{- include "qgpu.selector" "operator" | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: 9443}
{{- range include "qgpu.file" (list . "webhooks.yaml") | splitList "\n---\n" }}
{{- $configuration := fromYaml . }}
{{- if $.Values.admission.certManager.enabled }}
{{- $source := printf "%s/qgpu-webhook" $.Release.Namespace }}
{{- $_ := set $configuration.metadata "annotations" (dict "cert-manager.io/inject-ca-from" $source) }}
{{- end }}
---
{{ toYaml $configuration }}
{{- end }}
