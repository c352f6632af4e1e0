"""The command, and the RayService's application, on a real cluster."""

import os
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil
import pytest
import yaml

from tests.support import ROOT, free_port, wait_until
from tests.trainers.serve.helpers import (
    ASK,
    TOKEN,
    assert_same,
    client_of,
    get,
    publish_other_weights,
    result_of,
)
from trainers import clkge, diffutkg
from trainers.serve.tokens import TOKEN_VARIABLE

AUTHORIZED = {"Authorization": f"Bearer {TOKEN}"}


@pytest.fixture(scope="module")
def token_on_nodes(private_home):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(TOKEN_VARIABLE, TOKEN)
        yield


@pytest.fixture(scope="module")
def serve_api(token_on_nodes, head):
    """The dashboard's route to Ray Serve, which KubeRay uses too."""
    with client_of(f"{head['dashboard']}/api/serve/applications/") as client:
        client.headers["Authorization"] = f"Bearer {Path(head['token_file']).read_text()}"
        yield client


@contextmanager
def running(run):
    arguments = [sys.executable, "-m", "trainers.serve", "--run", run, "--port", "0"]
    environment = os.environ | {TOKEN_VARIABLE: ""}
    with subprocess.Popen(
        arguments,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=environment,
        cwd=ROOT,
    ) as process:
        try:
            address = process.stdout.readline().strip()
            assert address.startswith("http://127.0.0.1:"), process.stderr.read()
            with client_of(address) as client:
                yield process, client
        finally:
            process.kill()


def test_the_command_swaps_models_outlives_its_replica_and_leaves_nothing(serve_api, copies):
    _, run = copies
    with running(run) as (process, client):
        assert_same(get(client, "forecast", **ASK), result_of(diffutkg.forecast(run, **ASK)))
        publish_other_weights(run)
        wait_until(lambda: get(client, "forecast", **ASK)["about"]["model_version"] == 2, 60)

        (deployed,) = serve_api.get("").json()["applications"].values()
        (replica,) = deployed["deployments"]["Model"]["replicas"]
        psutil.Process(replica["pid"]).kill()
        assert_same(get(client, "forecast", **ASK), result_of(diffutkg.forecast(run, **ASK)))

        process.terminate()
        output, progress = process.communicate(timeout=120)
    assert (process.returncode, output) == (143, "")
    assert "embedded" not in progress
    assert "Traceback" not in progress
    assert "ServeController" not in progress
    assert serve_api.get("").json()["applications"] == {}


def test_the_rayservices_configuration_serves_a_run_behind_a_token(serve_api, clkge_run):
    service = yaml.safe_load((ROOT / "cluster/deploy/rayservice.yaml").read_text())
    config, port = yaml.safe_load(service["spec"]["serveConfigV2"]), free_port()
    config["applications"][0]["args"]["run"] = str(clkge_run)
    config["http_options"] = {"host": "127.0.0.1", "port": port}
    serve_api.put("", json=config).raise_for_status()

    def is_up():
        (deployed,) = serve_api.get("").json()["applications"].values()
        assert deployed["status"] != "DEPLOY_FAILED", deployed
        with suppress(httpx.ConnectError):
            return deployed["status"] == "RUNNING" and client.get("health").status_code == 200

    question = {"head": "e1", "relation": "r0"}
    with client_of(f"http://127.0.0.1:{port}/") as client:
        wait_until(is_up, 240)
        assert "<title>Tidegraph" in client.get("").text
        assert client.get("api/status").status_code == 401
        reply = client.post("api/predict", json={"queries": [question]}, headers=AUTHORIZED).json()
    expected = clkge.predict(clkge_run, **question)
    assert [row["entity"] for row in reply["answers"]] == [row["entity"] for row in expected]
