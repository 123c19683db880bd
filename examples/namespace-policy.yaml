# Namespaces labelled tier=inference fill one node first, and spread over its cards.
apiVersion: qgpu.io/v1alpha1
kind: SchedulingPolicy
metadata:
  name: inference
spec:
  nodePolicy: binpack
  cardPolicy: spread
  namespaceSelector:
    matchLabels: {tier: inference}
