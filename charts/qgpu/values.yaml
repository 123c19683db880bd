# `make values` turns the comments here into docs/reference/values.md and values.schema.json.

# A mirror that replaces the registry of both images.
imageRegistry: ""
# Names of Secrets for pulling both images.
# @schema {items: {type: string}}
imagePullSecrets: []
# The UID of every container but the plugin's. `platform` leaves it to the cluster. `auto` does so on OpenShift, and is 65532 elsewhere.
# @schema {type: [string, integer], pattern: "^(auto|platform)$", minimum: 1}
runAsUser: auto
# Make the ResourceQuota without which GKE refuses pods of the `system-*-critical` classes. It limits nothing.
criticalPodsQuota: true

image:
  # The qGPU image, with its registry. None is published yet, so build and push your own.
  repository: qgpu
  # Empty means the chart's appVersion.
  # @schema {type: [string, integer]}
  tag: ""
  # Pins the image, whatever its tag.
  # @schema {pattern: "^(sha256:[0-9a-f]{64})?$"}
  digest: ""
  # For both images.
  # @schema {enum: [Always, IfNotPresent, Never]}
  pullPolicy: IfNotPresent

policy:
  # How the default SchedulingPolicy chooses a node.
  # @schema {enum: [binpack, spread, adaptive]}
  nodePolicy: binpack
  # How it chooses among the cards of that node.
  # @schema {enum: [binpack, spread, adaptive]}
  cardPolicy: binpack
  weights:
    # The weight of the memory ratio in a node's or card's fullness.
    # @schema {minimum: 0, maximum: 100}
    memory: 80
    # The weight of the core ratio.
    # @schema {minimum: 0, maximum: 100}
    core: 20
  defragmentation:
    # Move pods that are marked `qgpu.io/movable` when a pod is Pending only because of fragmentation.
    automatic: false
    # The most that it moves in any hour, in the whole cluster.
    # @schema {minimum: 1, maximum: 1000}
    movesPerHour: 20
  # Keep one controller's pods on different cards, or nodes, where room allows.
  # @schema {enum: [none, card, node]}
  replicaSpread: none
  # With `namespace`, a pod shares a card only with pods of its own namespace.
  # @schema {enum: [anyone, namespace]}
  shareWith: anyone
  # Models in order, such as `[T4, L4]`. A later one, or any other, is used only when the earlier ones have no room.
  # @schema {maxItems: 64, items: {type: [string, integer], maxLength: 100, pattern: "^([^,;|]*[A-Za-z0-9][^,;|]*)?$"}}
  preferModels: []
  # The only models that pods may take, unless their namespace's policy has a list of its own. Empty allows all.
  # @schema {maxItems: 64, items: {type: [string, integer], maxLength: 100, pattern: "^([^,;|]*[A-Za-z0-9][^,;|]*)?$"}}
  models: []
  # Evict pods that have a controller from a card that has failed, within their disruption budgets.
  evictFromFailedCards: false
  # Keep a deletion cost on ReplicaSets' pods, so that scaling in empties cards.
  steerScaleIn: false
  # After this wait, room is kept for the oldest waiting pod or gang as other pods leave it. 0 is off.
  # @schema {minimum: 0, maximum: 604800}
  reserveAfterSeconds: 0

# What a `qgpu-memory` under 256 means. Manifests written for TKE need `GiB`.
# @schema {enum: [MiB, GiB]}
memoryUnit: MiB
# How cards reach a container. Empty means `auto`, or `volume-mounts` in an upgrade of a release that has them. `env` does not isolate: any container can set the variable itself.
# @schema {enum: ["", auto, cdi, volume-mounts, env]}
handover: ""
# For the operator and the plugin.
# @schema {enum: [debug, info, warning, error]}
logLevel: info

limiter:
  # Hold each share to its memory, and on labelled nodes its compute. A change applies to new pods.
  enabled: true

dra:
  # Also give out cards to ResourceClaims of the DeviceClass `gpu.qgpu.io`. It needs Kubernetes 1.36 or later.
  enabled: false

driverUpgrades:
  # Evict qGPU's pods from a node whose driver GPU Operator is upgrading. Otherwise the upgrade waits for them.
  evictPods: false

admission:
  # Translate pods written for NVIDIA's plugin, HAMi or KAI in every namespace that is not labelled `qgpu.io/translate=false`. Otherwise only in those labelled `true`.
  translate: false
  # Turn `nvidia.com/gpu: N` into N whole cards, or with HAMi's resources into its shares, whatever the namespace's label. Only for clusters where qGPU manages every GPU node.
  translateNvidiaGpu: false
  # Namespaces whose GPU pods may have privileged containers, and so see every card.
  # @schema {items: {type: string}}
  privilegedNamespaces: []
  # The lifetime of the webhook certificate that the operator issues. It is replaced after two thirds.
  # @schema {minimum: 30}
  certificateSeconds: 7776000
  certManager:
    # Have cert-manager issue that certificate instead.
    enabled: false
    # An issuer that fills in `ca.crt`. Empty means a private authority that the chart sets up.
    issuerRef: {}

operator:
  # One leads; all serve admission.
  # @schema {minimum: 1}
  replicas: 2
  # For the operator's container.
  resources:
    requests: {cpu: 100m, memory: 192Mi}
  # For the operator's pods and the uninstall Job.
  nodeSelector: {}
  # For the same.
  tolerations: []
  # For the same.
  # @schema {additionalProperties: {type: string}}
  podAnnotations: {}
  # Empty means that replicas prefer different nodes.
  affinity: {}
  # For the operator's pods.
  priorityClassName: system-cluster-critical
  # For clusters whose API server cannot reach pods' addresses, such as EKS with another CNI. Each replica then needs a node of its own.
  hostNetwork: false
  ports:
    # The API server calls this one. With `hostNetwork`, all five must be free on the node.
    # @schema {minimum: 1024, maximum: 65535}
    webhook: 9443
    # For metrics and the readiness probe.
    # @schema {minimum: 1024, maximum: 65535}
    metrics: 8081
    # For the liveness probe.
    # @schema {minimum: 1024, maximum: 65535}
    liveness: 8080
    # For kube-scheduler's calls, on loopback.
    # @schema {minimum: 1024, maximum: 65535}
    extender: 8888
    # For kube-scheduler's own probes.
    # @schema {minimum: 1024, maximum: 65535}
    scheduler: 10359

scheduler:
  # `extender` runs the stock kube-scheduler. `framework` runs the one in the qGPU image, which has qGPU's plugin compiled in, and gives way to `extender` where it cannot run.
  # @schema {enum: [extender, framework]}
  mode: extender
  # Whether the extender's kube-scheduler uses queueing hints. `auto` turns them off before 1.34. `false` does so on 1.34 too, by running as 1.33, which ignores `resourceClaims`.
  # @schema {type: [string, boolean], enum: [auto, true, false]}
  queueingHints: auto
  # For kube-scheduler, such as `{GenericWorkload: true}`.
  # @schema {additionalProperties: {type: boolean}}
  featureGates: {}
  # More flags for it, such as `--v=4`.
  # @schema {items: {type: string, pattern: "^-"}}
  extraArgs: []
  image:
    # The stock kube-scheduler that runs beside the operator.
    repository: registry.k8s.io/kube-scheduler
    # Empty means the cluster's version, without any vendor suffix.
    tag: ""
    # Pins that image. Give its `tag` too, from which qGPU reads the version.
    # @schema {pattern: "^(sha256:[0-9a-f]{64})?$"}
    digest: ""
  # For kube-scheduler's container.
  resources:
    requests: {cpu: 100m, memory: 128Mi}

plugin:
  # The GPU nodes. To use another label, also set this one to null.
  nodeSelector:
    qgpu-device-enable: enable
  # For the plugin's pods and `helm test`.
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  # For `volume-mounts` and `env`: the NVIDIA RuntimeClass, where that runtime is not the nodes' default. GPU pods that name no class get it too.
  runtimeClassName: ""
  # kubelet's `--root-dir`.
  # @schema {pattern: ^/}
  kubeletDir: /var/lib/kubelet
  # Where kubelet listens for plugins. Stock kubelet keeps it here whatever its `--root-dir`.
  # @schema {pattern: ^/}
  devicePluginDir: /var/lib/kubelet/device-plugins
  # Where cordons, fatal Xids and the limiter are kept on each node. It must outlast reboots and allow execution.
  # @schema {pattern: ^/}
  stateDir: /var/lib/qgpu
  # The root of the driver on the host. Empty means the first with a driver of GPU Operator's, GKE's and `/`.
  # @schema {pattern: "^(/|$)"}
  driverRoot: ""
  # Where the plugin writes its CDI specification. The container runtime must read this directory.
  # @schema {pattern: ^/}
  cdiDir: /var/run/cdi
  # The container runtime's socket, which the plugin asks whether CDI is on. Empty means the usual places of containerd, k3s, RKE2, k0s and MicroK8s.
  # @schema {pattern: "^(/|$)"}
  runtimeSocket: ""
  # Where the container toolkit's settings may be on a node, for the `QGPUToolkit` condition. The first that exists counts. For none, give `[]`, not null.
  # @schema {items: {type: string, pattern: "^/[^/]+/.*[^/]$"}}
  toolkitConfigs:
    - /usr/local/nvidia/toolkit/.config/nvidia-container-runtime/config.toml
    - /etc/nvidia-container-runtime/config.toml
  # The kind in the nodes' own CDI specification, which `handover: cdi` uses where it names every card. `qgpu.io/gpu` means always qGPU's own.
  cdiKind: nvidia.com/gpu
  # The plugin is privileged anyway under `auto` and `cdi`. Otherwise this is needed where SELinux, or a toolkit that ignores volume mounts, keeps it from kubelet or the cards.
  privileged: false
  # Show the plugin the node's processes. Without it, the use of each container is not measured.
  hostPID: true
  # Lets the core of a card's shares add up to this many times 100. Memory is never overcommitted.
  # @schema {type: number, minimum: 1, maximum: 10}
  coreOvercommit: 1
  # Xid errors that an application causes. Any other takes the card out of service.
  # @schema {items: {type: integer}}
  ignoredXids: [13, 31, 43, 45, 68, 94, 109]
  # A card returns this long after a fatal Xid, if its driver says that it needs no reset.
  # @schema {minimum: 0}
  xidQuietSeconds: 300
  # For the plugin's container.
  resources:
    requests: {cpu: 20m, memory: 128Mi}
  # More environment variables for it.
  extraEnv: []
  # For the plugin's pods.
  # @schema {additionalProperties: {type: string}}
  podAnnotations: {}
  # For the same.
  priorityClassName: system-node-critical
  simulate:
    # Offer this many simulated cards on each node instead of real ones, to try qGPU on kind.
    # @schema {minimum: 0, maximum: 64}
    cards: 0
    # Their model.
    # @schema {enum: [T4, V100, A10, L4, L40S, A100, H100, H200]}
    model: T4

monitoring:
  # Whether to make the Prometheus Operator's objects. `auto` does where its CRDs are installed.
  # @schema {enum: [auto, always, never]}
  prometheusOperator: auto
  # For those objects. kube-prometheus-stack selects only those with `release: ITS-RELEASE-NAME`.
  # @schema {additionalProperties: {type: string}}
  labels: {}
  # Between scrapes.
  # @schema {pattern: "^[1-9][0-9]*[sm]$"}
  interval: 30s
  # The labels of GPU pods that the plugins export, for `qgpu usage --by label=KEY`.
  # @schema {items: {type: string, pattern: "^([a-z0-9.-]+/)?[A-Za-z0-9][A-Za-z0-9_.-]*$"}}
  podLabels: [team, app, app.kubernetes.io/name]
  alerts:
    # Put qGPU's alerts in a PrometheusRule.
    enabled: true
    # The names of alerts to leave out.
    # @schema {items: {type: string}}
    disabled: []
  recordingRules:
    # Put the rules for use over share in that PrometheusRule. Autoscalers read them.
    enabled: true
  dashboard:
    # Put the Grafana dashboard in a ConfigMap.
    enabled: true
    # For that ConfigMap. Grafana's sidecar looks for this one.
    # @schema {additionalProperties: {type: string}}
    labels:
      grafana_dashboard: "1"
