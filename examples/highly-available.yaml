# binpack would put both replicas on one card. The constraint keeps them on different nodes.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: available
spec:
  replicas: 2
  selector:
    matchLabels: {app: available}
  template:
    metadata:
      labels: {app: available}
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: DoNotSchedule
          labelSelector:
            matchLabels: {app: available}
      nodeSelector: {qgpu-device-enable: enable} # so that only GPU nodes count in the skew
      containers:
        - name: serve
          image: nginx
          resources:
            limits:
              tke.cloud.tencent.com/qgpu-core: 30
              tke.cloud.tencent.com/qgpu-memory: 4096
