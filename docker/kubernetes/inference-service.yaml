# For a cluster with KServe: apply this, registry.yaml and registry-owner.yaml instead of the kustomization.
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: radvqa
  annotations:
    # KServe's Knative mode forbids terminationGracePeriodSeconds, and by default volume claims.
    serving.kserve.io/deploymentMode: Standard
    prometheus.io/scrape: "true"
    prometheus.io/port: "8000"
spec:
  predictor:
    minReplicas: 2
    maxReplicas: 10
    enableServiceLinks: false
    automountServiceAccountToken: false
    terminationGracePeriodSeconds: 55
    containers:
      - name: kserve-container
        image: radvqa:0.2.0
        args: [serve, --grpc-port, "8001"]
        # KServe's Service has the first port as 80 and the others unchanged, under these names.
        ports:
          - {name: http, containerPort: 8000, protocol: TCP}
          - {name: grpc, containerPort: 8001, protocol: TCP}
        env:
          - name: PROTOCOL
            value: v2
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
          limits: {cpu: "2", memory: 2Gi}
        readinessProbe:
          httpGet: {path: /v2/health/ready, port: 8000}
          periodSeconds: 3
          timeoutSeconds: 3
          failureThreshold: 2
        livenessProbe:
          httpGet: {path: /v2/health/live, port: 8000}
          initialDelaySeconds: 30
          timeoutSeconds: 5
        securityContext:
          runAsNonRoot: true
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        volumeMounts:
          - {name: registry, mountPath: /var/lib/radvqa}
          - {name: spool, mountPath: /tmp}
    volumes:
      - name: registry
        persistentVolumeClaim: {claimName: radvqa-registry}
      - name: spool
        emptyDir: {sizeLimit: 9Gi}
