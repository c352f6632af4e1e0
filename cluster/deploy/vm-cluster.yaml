# A cluster of EC2 machines for `ray up`: a CPU head, and GPU workers while a job asks for them.
# Replace REGISTRY, BUCKET, AMI_ID and SECURITY_GROUP_ID, and create the two instance profiles:
# see docs/deployment.md.
cluster_name: tidegraph
max_workers: 4
idle_timeout_minutes: 5

# `ray up` sends the token in your ~/.ray/auth_token to the head, which passes it to the workers.
auth_mode: token
auth:
  ssh_user: ubuntu

provider:
  type: aws
  region: us-east-1
  cache_stopped_nodes: false

docker:
  image: REGISTRY/tidegraph:0.3.0
  container_name: tidegraph
  pull_before_run: true
  run_options:
    - --env TIDEGRAPH_STORAGE=s3://BUCKET/tidegraph
    - --env AWS_DEFAULT_REGION=us-east-1
    - --shm-size=12g
    - --ulimit nofile=65536:65536
  worker_run_options:
    - --gpus all

head_node_type: head
available_node_types:
  head:
    # While no GPU worker is up, a job without cluster.device=gpu trains on these CPUs.
    resources: {CPU: 4}
    node_config:
      <<: &machine
        ImageId: AMI_ID
        # Without one of your own, Ray makes a group that admits SSH from anywhere.
        SecurityGroupIds: [SECURITY_GROUP_ID]
        MetadataOptions: {HttpTokens: required}
        BlockDeviceMappings:
          - DeviceName: /dev/sda1
            Ebs: {VolumeSize: 150, VolumeType: gp3, Encrypted: true}
      InstanceType: m6i.xlarge
      IamInstanceProfile: {Name: tidegraph-head}
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 8, GPU: 1}
    node_config:
      <<: *machine
      InstanceType: g5.2xlarge
      IamInstanceProfile: {Name: tidegraph-worker}

# Run on each machine before the image is pulled: the place to log in to a private registry.
initialization_commands: []
# The image is complete. Left out, these would default to installing packages into it.
setup_commands: []
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - >-
    ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml
    --dashboard-host=127.0.0.1 --metrics-export-port=8080 --disable-usage-stats
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --metrics-export-port=8080 --disable-usage-stats
