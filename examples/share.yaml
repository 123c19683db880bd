# 20 % of one card's compute, and 256 MiB of its memory.
apiVersion: v1
kind: Pod
metadata:
  name: test-qgpu
spec:
  containers:
    - name: test1
      image: nginx
      resources:
        limits:
          tke.cloud.tencent.com/qgpu-core: 20
          tke.cloud.tencent.com/qgpu-memory: 256
