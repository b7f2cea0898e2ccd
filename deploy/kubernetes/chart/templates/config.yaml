apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "inflight.metadata" . | nindent 2 }}
data:
  inflight.toml: |
    {{- .Values.config | trim | nindent 4 }}
