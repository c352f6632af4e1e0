# One image for the head and the workers. From the repository's root:
#   docker build -f cluster/deploy/Dockerfile -t REGISTRY/tidegraph:0.3.0 .

FROM python:3.11-slim-trixie AS wheel
WORKDIR /source
# Dockerfile.dockerignore admits only what the wheel is made of.
COPY . .
RUN pip wheel --no-cache-dir --no-deps --wheel-dir /wheel .


FROM python:3.11-slim-trixie

# wget: KubeRay's health probes, with the base image's bash.
# rsync, openssh-client: the VM launcher copies into the container, and the head sets up workers.
# gcc, libc6-dev: Triton, which CUDA torch and DeepSpeed may load, compiles a stub on first use.
# There is no CUDA toolkit: torch brings its libraries, and the engine builds no DeepSpeed op.
# Debian withdraws superseded versions, so a pin would break the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev openssh-client rsync wget \
    && rm -rf /var/lib/apt/lists/*

# No virtual environment: the VM launcher uses login shells, which reset PATH.
# torch has a layer of its own, so that a change to Tidegraph does not fetch gigabytes again.
ARG TORCH_VERSION=2.13.0
RUN pip install --no-cache-dir "torch==${TORCH_VERSION}"

# boto3 is for the autoscaler on AWS. Unless it is held to the botocore that s3fs has chosen,
# pip backtracks for minutes.
ARG RAY_VERSION=2.61.0
RUN --mount=type=bind,from=wheel,source=/wheel,target=/wheel \
    pip install --no-cache-dir /wheel/tidegraph-*.whl "ray==${RAY_VERSION}" \
    && botocore="$(python -c 'import botocore; print(botocore.__version__)')" \
    && pip install --no-cache-dir "boto3==${botocore}" "botocore==${botocore}"

# The VM launcher mounts the token into ~/.ray, readable only by the machine's first user: 1000.
RUN useradd --create-home --uid 1000 tidegraph \
    && install --directory --owner tidegraph --group tidegraph /home/tidegraph/.ray
USER 1000
WORKDIR /home/tidegraph
ENV HOME=/home/tidegraph \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=disabled

# A broken installation fails here, and not in the first job.
RUN python -c 'import deepspeed, ray.train.torch' && python -m trainers.diffutkg --help

CMD ["bash"]
