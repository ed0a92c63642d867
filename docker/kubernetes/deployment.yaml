apiVersion: apps/v1
kind: Deployment
metadata:
  name: radvqa
spec:
  # The autoscaler owns the number of replicas.
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app: radvqa}
  template:
    metadata:
      labels: {app: radvqa}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8000"
    spec:
      # A Service named radvqa would set RADVQA_PORT to an address, which stops the server.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # The drain, then the slowest request that may still be in progress.
      terminationGracePeriodSeconds: 55
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        # Only some storage drivers apply this to a ReadWriteMany volume. See registry-owner.yaml.
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: radvqa}
      containers:
        - name: radvqa
          image: radvqa:0.2.0
          args: [serve, --grpc-port, "8001"]
          ports:
            - {name: http, containerPort: 8000}
            - {name: grpc, containerPort: 8001}
          env:
            - name: RADVQA_API_KEYS
              valueFrom:
                secretKeyRef: {name: radvqa, key: api-keys}
            # Required with --audit-file: the replicas must share one key, and cannot store a generated one.
            - name: RADVQA_AUDIT_KEY
              valueFrom:
                secretKeyRef: {name: radvqa, key: audit-key, optional: true}
            - name: RADVQA_DRAIN_S
              value: "10"
          resources:
            requests: {cpu: "2", memory: 1Gi}
            # The server sizes its thread pools from the CPU limit.
            limits: {cpu: "2", memory: 2Gi}
          startupProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 3
            timeoutSeconds: 3
            failureThreshold: 2
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            # Serving only reads it. `kubectl exec ... radvqa models promote` writes.
            - {name: registry, mountPath: /var/lib/radvqa}
            # Large studies are spooled here, up to 8 GiB in all.
            - {name: spool, mountPath: /tmp}
      volumes:
        - name: registry
          persistentVolumeClaim: {claimName: radvqa-registry}
        - name: spool
          emptyDir: {sizeLimit: 9Gi}
