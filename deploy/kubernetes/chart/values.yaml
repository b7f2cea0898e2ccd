image:
  # Push the image from `cargo xtask dist` to your registry, and name it here.
  repository: localhost/inflight
  # By default, the chart's appVersion.
  tag: ""
  pullSecrets: []

# The daemon's TOML file. The node's name is passed apart.
config: |
  [kubernetes]
  pod_labels = ["app.kubernetes.io/name", "app.kubernetes.io/version"]

# A Secret whose files the config can name as /secrets/FILE: tokens, headers, certificates and keys.
secretName: ""

# Where each node keeps its history.
historyPath: /var/lib/inflight

# Nodes whose kernel.perf_event_paranoid is above 2, as on Debian and Ubuntu, need SYS_ADMIN.
extraCapabilities: []

resources:
  requests:
    cpu: 10m
    memory: 64Mi
  limits:
    cpu: "1"
    memory: 512Mi

tolerations:
  - operator: Exists
nodeSelector:
  kubernetes.io/os: linux
priorityClassName: ""
podAnnotations: {}
