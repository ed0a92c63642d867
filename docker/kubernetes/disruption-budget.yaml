apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: radvqa
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: radvqa}
