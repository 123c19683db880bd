# What framework mode changes in scheduler.yaml. The chart and the sandbox both read it.

# The Kubernetes that operator/framework/go.mod pins.
version: 1.37.2
# The scheduler runs as the cluster's version. Kubernetes can emulate three minor versions before its own.
clusters: ["1.34", "1.35", "1.36", "1.37"]

profile:
  plugins:
    multiPoint:
      enabled: [{name: QGPU, weight: 1}]
      # It would bind a pod without its cards.
      disabled: [{name: DefaultBinder}]
    # Naming it again puts it before kube-scheduler's own preemption.
    postFilter:
      enabled: [{name: QGPU}]

# Only the first extender stays, for its preempt verb. The plugin takes the operator's address from it.
extender:
  filterVerb: ""
  prioritizeVerb: ""
