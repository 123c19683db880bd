# The pod is charged 60 core, not 100: the init container has ended before the app starts.
apiVersion: v1
kind: Pod
metadata:
  name: several
spec:
  initContainers:
    - name: monitor
      image: nginx
      restartPolicy: Always # a sidecar
      resources:
        limits: {tke.cloud.tencent.com/qgpu-core: 10, tke.cloud.tencent.com/qgpu-memory: 512}
    - name: convert
      image: busybox
      command: ["true"]
      resources:
        limits: {tke.cloud.tencent.com/qgpu-core: 50, tke.cloud.tencent.com/qgpu-memory: 4096}
  containers:
    - name: serve
      image: nginx
      resources:
        limits: {tke.cloud.tencent.com/qgpu-core: 40, tke.cloud.tencent.com/qgpu-memory: 4096}
