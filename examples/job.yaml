# Each pod frees its share when it completes.
apiVersion: batch/v1
kind: Job
metadata:
  name: batch
spec:
  completions: 4
  parallelism: 2
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: work
          image: busybox
          command: [sleep, "1"]
          resources:
            limits:
              tke.cloud.tencent.com/qgpu-core: 50
              tke.cloud.tencent.com/qgpu-memory: 4096
