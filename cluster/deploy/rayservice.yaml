# One run's API and page, on a cluster of its own that needs no GPU.
# Replace REGISTRY, BUCKET and RUN, and create the Secrets tidegraph-s3 and tidegraph-serve: see
# docs/deployment.md.
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: tidegraph-answers
spec:
  # New model versions and events need no change here: the replica finds them by itself.
  serveConfigV2: |
    applications:
      - name: tidegraph
        import_path: trainers.serve:application
        route_prefix: /
        args:
          run: s3://BUCKET/tidegraph/runs/RUN
  rayClusterConfig:
    rayVersion: "2.61.0"
    # The operator keeps a random token in a Secret. It is Ray's own, and not that of the API.
    authOptions:
      mode: token

    headGroupSpec:
      serviceType: ClusterIP
      enableIngress: false
      rayStartParams:
        metrics-export-port: "8080"
      template:
        spec:
          containers:
            - name: head
              image: REGISTRY/tidegraph:0.3.0
              securityContext:
                runAsNonRoot: true
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
                seccompProfile: {type: RuntimeDefault}
              env:
                - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
                - name: TIDEGRAPH_SERVE_TOKEN
                  valueFrom:
                    secretKeyRef: {name: tidegraph-serve, key: token}
              envFrom:
                - secretRef: {name: tidegraph-s3}
              ports:
                - {name: gcs-server, containerPort: 6379}
                - {name: dashboard, containerPort: 8265}
                - {name: serve, containerPort: 8000}
                - {name: metrics, containerPort: 8080}
              # During a swap, two versions of the model are in memory.
              resources:
                requests: {cpu: "4", memory: 8Gi}
                limits: {cpu: "4", memory: 8Gi}
              volumeMounts:
                - {name: shared-memory, mountPath: /dev/shm}
          # For Ray's object store, which takes 30% of the memory limit.
          volumes:
            - name: shared-memory
              emptyDir: {medium: Memory, sizeLimit: 4Gi}
