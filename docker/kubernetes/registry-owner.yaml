# Gives the registry's volume to the server's user, so that `radvqa models` can write to it.
# A pod's fsGroup cannot: under the default fsGroupPolicy, Kubernetes skips ReadWriteMany volumes.
apiVersion: batch/v1
kind: Job
metadata:
  name: radvqa-registry-owner
spec:
  # A Job's template is immutable, so it must be gone before the next image is applied.
  ttlSecondsAfterFinished: 600
  template:
    spec:
      restartPolicy: OnFailure
      automountServiceAccountToken: false
      securityContext:
        runAsUser: 0
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: chown
          image: radvqa:0.2.0
          command: [chown, "10001:10001", /var/lib/radvqa]
          resources:
            requests: {cpu: 10m, memory: 16Mi}
            limits: {cpu: 100m, memory: 64Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [CHOWN]}
          volumeMounts:
            - {name: registry, mountPath: /var/lib/radvqa}
      volumes:
        - name: registry
          persistentVolumeClaim: {claimName: radvqa-registry}
