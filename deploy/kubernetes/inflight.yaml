# Rendered from the chart by `cargo xtask manifests`.
---
# Source: inflight/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "inflight"
  namespace: "inflight"
  labels:
    app.kubernetes.io/name: inflight
    app.kubernetes.io/instance: "inflight"
---
# Source: inflight/templates/config.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: "inflight"
  namespace: "inflight"
  labels:
    app.kubernetes.io/name: inflight
    app.kubernetes.io/instance: "inflight"
data:
  inflight.toml: |
    [kubernetes]
    pod_labels = ["app.kubernetes.io/name", "app.kubernetes.io/version"]

---
# Source: inflight/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: inflight-inflight
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
---
# Source: inflight/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: inflight-inflight
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: inflight-inflight
subjects:
  - kind: ServiceAccount
    name: "inflight"
    namespace: "inflight"

---
# Source: inflight/templates/daemonset.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: "inflight"
  namespace: "inflight"
  labels:
    app.kubernetes.io/name: inflight
    app.kubernetes.io/instance: "inflight"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: inflight
      app.kubernetes.io/instance: "inflight"
  template:
    metadata:
      labels:
        app.kubernetes.io/name: inflight
        app.kubernetes.io/instance: "inflight"
      annotations:
        checksum/config: f155c7be3501a0a58e524db98550bb754a3cb85eb3771c797caa250c08cc95b6
    spec:
      # The daemon profiles what its PID namespace can see.
      hostPID: true
      serviceAccountName: "inflight"
      # A Service named inflight would otherwise set variables that start as the daemon's do.
      enableServiceLinks: false
      nodeSelector: {"kubernetes.io/os":"linux"}
      tolerations: [{"operator":"Exists"}]
      containers:
        - name: inflight
          image: "localhost/inflight:0.1.0"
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
              add: ["BPF","PERFMON","SYS_PTRACE","DAC_READ_SEARCH","CHECKPOINT_RESTORE"]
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
            limits:
              cpu: "1"
              memory: 512Mi
            requests:
              cpu: 10m
              memory: 64Mi
          volumeMounts:
            - { name: config, mountPath: /etc/inflight, readOnly: true }
            - { name: history, mountPath: /var/lib/inflight }
            - { name: socket, mountPath: /run/inflight }
            - { name: scratch, mountPath: /var/tmp }
      volumes:
        - name: config
          configMap:
            name: "inflight"
        - name: history
          hostPath:
            path: "/var/lib/inflight"
            type: DirectoryOrCreate
        - name: socket
          emptyDir: { medium: Memory }
        - name: scratch
          emptyDir: {}
