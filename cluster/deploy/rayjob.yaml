# One run on GPUs, on a cluster that is made for it and removed afterwards.
# Replace REGISTRY and BUCKET, and create the Secret tidegraph-s3: see docs/deployment.md.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: tidegraph-diffutkg
spec:
  # No GPU is up at the start, so `auto` would see none: the device and the count are spelled out.
  # The wait covers starting a GPU machine and pulling the image.
  entrypoint: >-
    python -m trainers.diffutkg --data ICEWS14
    cluster.device=gpu cluster.workers=2 cluster.wait_seconds=1800
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 300
  rayClusterSpec:
    rayVersion: "2.61.0"
    # The operator keeps a random token in a Secret, and gives it to every Ray container.
    authOptions:
      mode: token
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
      idleTimeoutSeconds: 300
      securityContext: &unprivileged
        runAsNonRoot: true
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}

    headGroupSpec:
      serviceType: ClusterIP
      enableIngress: false
      rayStartParams:
        metrics-export-port: "8080"
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: head
              image: &image REGISTRY/tidegraph:0.3.0
              securityContext: *unprivileged
              env: &settings
                - {name: TIDEGRAPH_STORAGE, value: "s3://BUCKET/tidegraph"}
                - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
              envFrom: &credentials
                - secretRef: {name: tidegraph-s3}
              ports:
                - {name: gcs-server, containerPort: 6379}
                - {name: dashboard, containerPort: 8265}
                - {name: metrics, containerPort: 8080}
              resources:
                requests: {cpu: "4", memory: 16Gi}
                limits: {cpu: "4", memory: 16Gi}
              volumeMounts: &mounts
                - {name: shared-memory, mountPath: /dev/shm}
          # For Ray's object store, which takes 30% of the memory limit, and for NCCL.
          volumes: &volumes
            - name: shared-memory
              emptyDir: {medium: Memory, sizeLimit: 8Gi}

    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 4
        rayStartParams:
          metrics-export-port: "8080"
        template:
          spec:
            restartPolicy: Never
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: worker
                image: *image
                securityContext: *unprivileged
                env: *settings
                envFrom: *credentials
                ports:
                  - {name: metrics, containerPort: 8080}
                resources:
                  requests: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}
                  limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}
                volumeMounts: *mounts
            volumes: *volumes
