# One card to itself. 200 asks for two cards, 300 for three.
apiVersion: v1
kind: Pod
metadata:
  name: whole-card
spec:
  containers:
    - name: train
      image: nginx
      resources:
        limits:
          tke.cloud.tencent.com/qgpu-core: 100
