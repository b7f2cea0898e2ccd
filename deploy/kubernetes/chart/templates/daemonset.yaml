apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "inflight.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "inflight.labels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "inflight.labels" . | nindent 8 }}
      annotations:
        checksum/config: {{ .Values.config | sha256sum }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      # The daemon profiles what its PID namespace can see.
      hostPID: true
      serviceAccountName: {{ .Release.Name | quote }}
      # A Service named inflight would otherwise set variables that start as the daemon's do.
      enableServiceLinks: false
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ . | quote }}
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      containers:
        - name: inflight
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          args: [daemon, --config, /etc/inflight/inflight.toml]
          env:
            - name: INFLIGHT_NODE
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          securityContext:
            privileged: false
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            # Kubernetes gives added capabilities to no other user.
            runAsUser: 0
            capabilities:
              drop: [ALL]
              add: {{ concat (list "BPF" "PERFMON" "SYS_PTRACE" "DAC_READ_SEARCH" "CHECKPOINT_RESTORE") .Values.extraCapabilities | toJson }}
            seccompProfile:
              type: RuntimeDefault
            # The default profiles keep a container from reading other processes' files.
            appArmorProfile:
              type: Unconfined
            seLinuxOptions:
              type: spc_t
          startupProbe:
            exec:
              command: [inflight, health]
            periodSeconds: 2
            timeoutSeconds: 10
            failureThreshold: 60
          livenessProbe:
            exec:
              command: [inflight, health]
            periodSeconds: 60
            timeoutSeconds: 10
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts:
            - { name: config, mountPath: /etc/inflight, readOnly: true }
            {{- if .Values.secretName }}
            - { name: secrets, mountPath: /secrets, readOnly: true }
            {{- end }}
            - { name: history, mountPath: /var/lib/inflight }
            - { name: socket, mountPath: /run/inflight }
            - { name: scratch, mountPath: /var/tmp }
      volumes:
        - name: config
          configMap:
            name: {{ .Release.Name | quote }}
        {{- with .Values.secretName }}
        - name: secrets
          secret:
            secretName: {{ . | quote }}
            defaultMode: 256
        {{- end }}
        - name: history
          hostPath:
            path: {{ .Values.historyPath | quote }}
            type: DirectoryOrCreate
        - name: socket
          emptyDir: { medium: Memory }
        - name: scratch
          emptyDir: {}
