apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
# Nodes are sampled before the extender sees them, and a sample that it rejects is not extended.
percentageOfNodesToScore: 100
# With a longer one, new pods can pass a pod for which others were just evicted, until its plan expires.
podMaxBackoffSeconds: 4
clientConnection: {qps: 200, burst: 400}
leaderElection:
  leaderElect: true
  resourceName: qgpu-scheduler
  resourceNamespace: "${NAMESPACE}"
  leaseDuration: 8s
  renewDeadline: 6s
  retryPeriod: 1s
profiles:
  - schedulerName: qgpu-scheduler
    pluginConfig:
      # The ledger alone judges GPU fit, so that a full node still reaches it and yields a reason.
      - name: NodeResourcesFit
        args:
          ignoredResources: [tke.cloud.tencent.com/qgpu-core, tke.cloud.tencent.com/qgpu-memory]
extenders:
  - urlPrefix: http://127.0.0.1:8888
    filterVerb: filter
    prioritizeVerb: prioritize
    preemptVerb: preempt
    weight: 1
    nodeCacheCapable: true
    httpTimeout: 5s
    ignorable: false
  # Bind has a timeout of its own, because the operator leaves the call open for a parked pod.
  - urlPrefix: http://127.0.0.1:8888
    bindVerb: bind
    nodeCacheCapable: true
    httpTimeout: 20m
    # If it were ignorable, a refused bind would fall through to the default binder, with no cards.
    ignorable: false
