apiVersion: v1
kind: Service
metadata:
  name: radvqa
  labels: {app: radvqa}
spec:
  selector: {app: radvqa}
  ports:
    - {name: http, port: 80, targetPort: http}
    - {name: grpc, port: 8001, targetPort: grpc, appProtocol: kubernetes.io/h2c}
