apiVersion: v2
name: inflight
description: A system-wide continuous profiler, with history on each node
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
