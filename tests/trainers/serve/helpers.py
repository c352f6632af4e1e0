"""The web application on a plain local server, with the model in the same process."""

import socket
import threading
from contextlib import contextmanager
from dataclasses import replace

import httpx
import pytest
import uvicorn

from cluster.storage.folder import Folder
from tests.support import wait_until
from trainers import diffutkg
from trainers.runs.saved_model import SavedModel, add_tensors
from trainers.serve.answering.service import Service
from trainers.serve.source import Source
from trainers.serve.web.app import create_app

TOKEN = "a-token-for-the-tests"
NEVER = 3600  # Seconds between two looks for a new version.
ASK = {"subject": "police (benin)", "relation": "visits"}
PAIR = {"subject": "Police (Benin)", "object": "Court (Benin)"}


@contextmanager
def service_of(run, check_seconds=NEVER, **options):
    service = Service(Source.checked(run, **options), check_seconds)
    try:
        yield service
    finally:
        service.close()


@contextmanager
def listening(ask, token=None):
    """Yields a client whose `base_url` is the server's."""
    server = uvicorn.Server(uvicorn.Config(create_app(ask, token), log_level="warning"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            wait_until(lambda: server.started, 60)
            with client_of(f"http://127.0.0.1:{listener.getsockname()[1]}/") as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def served(run, token=None, **options):
    with service_of(run, **options) as service, listening(service.ask, token) as client:
        yield client


def client_of(address):
    return httpx.Client(base_url=address, timeout=120, trust_env=False)


def get(client, route, **parameters):
    response = client.get(f"api/{route}", params=parameters)
    assert response.status_code == 200, response.text
    return response.json()


def publish_other_weights(run):
    """Give a run of either learner a next version, whose answers differ from the last one's."""
    folder = Folder.at(run) / "model"
    saved = SavedModel.find(folder)
    weights = {
        name: 0.8 * tensor if name.startswith("entities") else tensor
        for name, tensor in saved.weights().items()
    }
    manifest = saved.manifest.replace(weights_file=add_tensors(folder, "weights", weights))
    replace(saved, manifest=manifest).republish(folder)


def result_of(table):
    """A forecaster's table as the server should give it."""
    return {"answers": table.to_pylist(), "about": diffutkg.about(table)}


def assert_same(served, expected):
    """The model's age moves on, and the size of a batch changes the last digits of a number."""
    about = {key: value for key, value in expected["about"].items() if key != "model_age_seconds"}
    assert {key: served["about"][key] for key in about} == _nearly(about)
    assert served["answers"] == _nearly(expected["answers"])


def _nearly(value):
    if isinstance(value, dict):
        return {key: _nearly(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_nearly(item) for item in value]
    return pytest.approx(value, abs=1e-6) if isinstance(value, float) else value
