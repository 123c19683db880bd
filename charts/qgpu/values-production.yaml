# What we recommend for a new cluster: helm install ... -f charts/qgpu/values-production.yaml
# These are off by default because each evicts pods, edits them or leaves cards idle. A SchedulingPolicy can set any
# `policy` value otherwise for some namespaces. None of this has run on a real GPU.

policy:
  # One failed card should not take every replica of a service.
  # Cost: shares lie on more cards, so fewer stay whole. It holds for a Job's pods too; annotate a Job of many
  # small pods with `qgpu.io/replica-spread: none`.
  replicaSpread: card

  # A pod on a failed card often stays Ready, and goes on taking requests.
  # Cost: the pod loses its emptyDir data, and a Job counts one failure unless its podFailurePolicy says otherwise.
  evictFromFailedCards: true

  # Otherwise a service that scales in leaves a few pods on every card that it had taken.
  # Cost: one more write for each pod, and Kubernetes' own choice of which replica to delete no longer applies.
  steerScaleIn: true

  # Otherwise small pods can pass a large pod or a gang for ever.
  # Cost: the cards that are kept for it stand idle until the last of them is free.
  reserveAfterSeconds: 300

  defragmentation:
    # A pod should not wait while the room for it lies in pieces.
    # Cost: pods restart, but only those that are marked `qgpu.io/movable`, and at most 20 an hour.
    automatic: true

driverUpgrades:
  # GPU Operator does not evict qGPU's pods, so its driver upgrade would wait for them on every node.
  # Cost: those pods restart and lose their emptyDir data. Without GPU Operator it does nothing.
  evictPods: true

# Left out, because the right value depends on your cluster:
#   policy.shareWith: namespace   keeps teams apart, but every namespace then takes at least one card.
#   policy.preferModels           needs your models, cheapest first.
#   policy.nodePolicy: adaptive   packs best, but is hard to predict; try `qgpu simulate --from-cluster` first.
#   admission.translate           would also take pods that are meant for another GPU plugin.
#   scheduler.mode: framework     is for large bursts on many hundreds of nodes, and runs on only some versions of Kubernetes.
