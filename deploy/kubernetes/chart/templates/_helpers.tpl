{{- define "inflight.labels" -}}
app.kubernetes.io/name: inflight
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "inflight.metadata" -}}
name: {{ .Release.Name | quote }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "inflight.labels" . | nindent 2 }}
{{- end }}
