# Every replica reads this one model registry. Left empty, it serves the built-in starter.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: radvqa-registry
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 10Gi
