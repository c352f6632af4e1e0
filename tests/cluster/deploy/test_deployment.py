"""The files in cluster/deploy, read by the code and schemas that would read them in earnest.

Nothing here builds an image, starts a cluster or opens a connection.
"""

import re
import shlex
import tomllib
from importlib.metadata import version

import pytest
import yaml
from ray.autoscaler._private.kuberay.autoscaling_config import (
    _derive_autoscaling_config_from_ray_cr,
)
from ray.autoscaler._private.util import prepare_config, validate_config
from ray.scripts.scripts import start as ray_start
from ray.serve.schema import ServeDeploySchema
from typer.main import get_command

from cluster.common.settings import ClusterSettings
from cluster.runtime.sizing import Node, Workers, size_workers
from cluster.storage.folder import STORAGE_VARIABLE
from tests.support import ROOT, unavailable
from trainers.diffutkg.__main__ import app
from trainers.diffutkg.settings import DiffuTKGSettings
from trainers.serve.tokens import TOKEN_VARIABLE

DEPLOY = ROOT / "cluster" / "deploy"
DOCKERFILE = (DEPLOY / "Dockerfile").read_text()
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
IMAGE = f"REGISTRY/tidegraph:{PROJECT['project']['version']}"
STORAGE = "s3://BUCKET/tidegraph"
KUBERAY = ["raycluster.yaml", "rayjob.yaml"]
SERVICE = "rayservice.yaml"
VM = "vm-cluster.yaml"
CREDENTIAL = re.compile(
    r"(access_?key\w*|secret_?key|password|(auth|session)_token)\W*[=:,]"
    r"|aws_credentials|AKIA[A-Z0-9]{16}|://[^/\s]+:[^/\s]+@",
    re.IGNORECASE,
)


def load(name):
    return yaml.safe_load((DEPLOY / name).read_text())


def cluster_spec(name):
    spec = load(name)["spec"]
    return spec.get("rayClusterSpec") or spec.get("rayClusterConfig") or spec


def groups(name):
    spec = cluster_spec(name)
    return [spec["headGroupSpec"], *spec.get("workerGroupSpecs", [])]


def containers(name):
    return [each for group in groups(name) for each in group["template"]["spec"]["containers"]]


def autoscaler_config(name):
    """What Ray's autoscaler makes of a file."""
    if name == VM:
        return prepare_config(load(name))
    metadata = {**load(name)["metadata"], "namespace": "default"}
    return _derive_autoscaling_config_from_ray_cr(
        {"metadata": metadata, "spec": cluster_spec(name)}
    )


def head_and_gpu_group(name):
    config = autoscaler_config(name)
    types = config["available_node_types"]
    return types[config["head_node_type"]], types["gpu"]


def fit_to_head_alone(name, settings):
    head, _ = head_and_gpu_group(name)
    resources = head["resources"]
    return size_workers(settings, [Node(resources["CPU"], resources.get("GPU", 0), True)])


def start_options(arguments):
    """`ray start`'s own reading of its arguments. It starts nothing."""
    return ray_start.make_context("start", arguments).params


def vm_start_options(role):
    program, command, *arguments = shlex.split(load(VM)[f"{role}_start_ray_commands"][-1])
    assert (program, command) == ("ray", "start")
    return start_options(arguments)


@pytest.mark.parametrize("name", [*KUBERAY, VM])
def test_the_autoscalers_configuration_meets_rays_schema(name):
    validate_config(autoscaler_config(name))


@pytest.mark.parametrize("name", [*KUBERAY, SERVICE])
def test_pod_templates_meet_the_kubernetes_schema(name):
    try:
        from kubernetes_validate import ValidationError, validate
    except ImportError:
        unavailable("kubernetes-validate is not installed")
    for group in groups(name):
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "ray"}, **group["template"]}
        validate(pod, "1.34", strict=True)
    pod["spec"]["containers"][0]["volumeMount"] = []
    with pytest.raises(ValidationError):
        validate(pod, "1.34", strict=True)


def test_the_image_is_built_from_every_package_and_does_not_run_as_root():
    lines = (DEPLOY / "Dockerfile.dockerignore").read_text().splitlines()
    packages = PROJECT["tool"]["setuptools"]["packages"]["find"]["include"]
    needed = {"pyproject.toml", PROJECT["project"]["readme"], *(p.rstrip("*") for p in packages)}
    assert "*" in lines
    assert {line[1:] for line in lines if line.startswith("!")} == needed
    # A number, because Kubernetes cannot tell from a name that `runAsNonRoot` holds.
    assert int(re.findall(r"^USER (.+)", DOCKERFILE, re.MULTILINE)[-1]) > 0


def test_the_files_name_the_versions_that_are_tested():
    built = dict(re.findall(r"^ARG (\w+)=(.+)", DOCKERFILE, re.MULTILINE))
    declared = {cluster_spec(name)["rayVersion"] for name in [*KUBERAY, SERVICE]}
    assert {built["RAY_VERSION"], *declared} == {version("ray")}
    assert f"torch=={built['TORCH_VERSION']}\n" in (ROOT / "Makefile").read_text()
    images = {container["image"] for name in [*KUBERAY, SERVICE] for container in containers(name)}
    assert {load(VM)["docker"]["image"], *images} == {IMAGE}


@pytest.mark.parametrize("name", ["Dockerfile", *KUBERAY, SERVICE, VM])
def test_no_file_holds_a_credential_or_opens_a_way_in(name):
    text = re.sub(r"#.*", "", (DEPLOY / name).read_text())
    assert not CREDENTIAL.search(text)
    assert not re.search(r"runtime.?env", text, re.IGNORECASE)  # The jobs API shows it in clear.
    assert not re.search(r"LoadBalancer|[nN]odePort|hostPort|hostNetwork|0\.0\.0\.0|::/0", text)


@pytest.mark.parametrize("name", KUBERAY)
def test_a_kuberay_cluster_is_private_and_asks_for_a_token(name):
    spec = cluster_spec(name)
    assert spec["authOptions"] == {"mode": "token"}
    assert spec["headGroupSpec"]["serviceType"] == "ClusterIP"
    assert spec["headGroupSpec"]["enableIngress"] is False
    assert spec["enableInTreeAutoscaling"] is True


@pytest.mark.parametrize("name", KUBERAY)
def test_every_pod_has_storage_credentials_shared_memory_and_metrics(name):
    for group in groups(name):
        pod = group["template"]["spec"]
        (container,) = pod["containers"]
        variables = {variable["name"]: variable["value"] for variable in container["env"]}
        assert variables == {STORAGE_VARIABLE: STORAGE, "RAY_USAGE_STATS_ENABLED": "0"}
        assert container["envFrom"] == [{"secretRef": {"name": "tidegraph-s3"}}]
        assert container["securityContext"]["runAsNonRoot"] is True

        mounts = {mount["mountPath"]: mount["name"] for mount in container["volumeMounts"]}
        volumes = {volume["name"]: volume for volume in pod["volumes"]}
        assert volumes[mounts["/dev/shm"]]["emptyDir"]["medium"] == "Memory"

        options = start_options([f"--{k}={v}" for k, v in group["rayStartParams"].items()])
        assert options["metrics_export_port"] == 8080
        assert {"name": "metrics", "containerPort": 8080} in container["ports"]


def test_the_service_is_private_and_has_both_tokens_and_the_port_that_kuberay_looks_for():
    """tests/trainers/serve/test_on_ray.py deploys its Serve configuration on a real cluster."""
    spec, (container,) = cluster_spec(SERVICE), containers(SERVICE)
    assert spec["authOptions"] == {"mode": "token"}
    assert spec["headGroupSpec"]["serviceType"] == "ClusterIP"
    assert spec["headGroupSpec"]["enableIngress"] is False
    assert container["securityContext"]["runAsNonRoot"] is True
    assert container["envFrom"] == [{"secretRef": {"name": "tidegraph-s3"}}]
    (token,) = (variable for variable in container["env"] if variable["name"] == TOKEN_VARIABLE)
    assert token["valueFrom"] == {"secretKeyRef": {"name": "tidegraph-serve", "key": "token"}}

    config = ServeDeploySchema(**yaml.safe_load(load(SERVICE)["spec"]["serveConfigV2"]))
    assert {"name": "serve", "containerPort": config.http_options.port} in container["ports"]


def test_the_vm_cluster_is_private_and_asks_for_a_token():
    config = autoscaler_config(VM)
    assert config["auth_mode"] == "token"
    assert vm_start_options("head")["dashboard_host"] == "127.0.0.1"
    for node_type in config["available_node_types"].values():
        assert node_type["node_config"]["SecurityGroupIds"]
        assert node_type["node_config"]["IamInstanceProfile"]


@pytest.mark.parametrize("role", ["head", "worker"])
def test_every_vm_runs_the_image_as_it_is_with_storage_and_metrics(role):
    config = autoscaler_config(VM)
    assert config[f"{role}_setup_commands"] == []
    assert f"--env {STORAGE_VARIABLE}={STORAGE}" in config["docker"]["run_options"]
    options = vm_start_options(role)
    assert options["disable_usage_stats"]
    assert options["metrics_export_port"] == 8080


@pytest.mark.parametrize("name", [*KUBERAY, VM])
def test_gpus_scale_from_zero_and_the_bare_command_fits_the_head(name):
    _, gpu = head_and_gpu_group(name)
    assert gpu["min_workers"] == 0 < gpu["max_workers"]
    assert gpu["resources"]["GPU"] == 1
    assert fit_to_head_alone(name, ClusterSettings()) == Workers(1, cpus=4, gpu=False)


def test_the_jobs_entrypoint_parses_and_asks_for_gpus_that_its_group_can_give():
    python, flag, module, *arguments = shlex.split(load("rayjob.yaml")["spec"]["entrypoint"])
    assert (python, flag, module) == ("python", "-m", "trainers.diffutkg")
    given = get_command(app).commands["train"].make_context("train", arguments).params
    assert given["data"] in yaml.safe_load(
        (ROOT / "data_service/datasets/catalogue.yaml").read_text()
    )
    settings = DiffuTKGSettings.load(given["config"], given["changes"])

    workers = fit_to_head_alone("rayjob.yaml", settings.cluster)
    _, gpu = head_and_gpu_group("rayjob.yaml")
    assert workers.gpu
    assert workers.count <= gpu["max_workers"]
    assert all(gpu["resources"][kind] >= amount for kind, amount in workers.resources.items())
