# Eight small shares. With no qgpu-memory, each gets 20 % of its card's memory too.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shares
spec:
  replicas: 8
  selector:
    matchLabels: {app: shares}
  template:
    metadata:
      labels: {app: shares}
    spec:
      containers:
        - name: serve
          image: nginx
          resources:
            limits:
              tke.cloud.tencent.com/qgpu-core: 20
