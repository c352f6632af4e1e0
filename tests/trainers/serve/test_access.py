"""Who may ask, and what the command refuses before it starts a cluster."""

import socket
import subprocess
import sys

import pytest

from cluster.common.errors import InputError
from tests.support import ROOT, command
from tests.trainers.serve.helpers import TOKEN, served
from trainers.serve import application, serve
from trainers.serve.tokens import TOKEN_VARIABLE
from trainers.serve.web.guard import MOST_BYTES


@pytest.fixture(autouse=True)
def no_token(monkeypatch):
    monkeypatch.delenv(TOKEN_VARIABLE, raising=False)


@pytest.mark.parametrize(
    ("headers", "of_api", "of_page"),
    [
        ({}, 200, 200),
        ({"Host": "localhost:9000", "Origin": "http://localhost:9000"}, 200, 200),
        ({"Host": "[::1]:9000", "Sec-Fetch-Site": "same-origin"}, 200, 200),
        ({"Host": "other.example"}, 403, 403),
        ({"Host": "127.0.0.1.other.example"}, 403, 403),
        ({"Origin": "https://other.example"}, 403, 200),
        ({"Origin": "null"}, 403, 200),
        # A link in a mail must open the page, whose own requests are then of the same origin.
        ({"Sec-Fetch-Site": "cross-site"}, 403, 200),
        ({"Sec-Fetch-Site": "same-site"}, 403, 200),
    ],
)
def test_without_a_token_it_is_for_this_machine_and_its_own_page(client, headers, of_api, of_page):
    responses = [client.get(path, headers=headers) for path in ("api/status", "")]
    assert [response.status_code for response in responses] == [of_api, of_page]
    for response in responses:
        assert "default-src 'none'" in response.headers["content-security-policy"]
        assert "access-control-allow-origin" not in response.headers


def test_with_a_token_only_the_pages_files_and_the_health_route_are_open(with_outlook):
    with served(with_outlook / "run", TOKEN) as client:
        client.headers["Host"] = "tidegraph.example"
        assert {client.get(path).status_code for path in ("", "main.js", "health")} == {200}
        for given in ("", "Bearer", f"Bearer {TOKEN}x", f"Basic {TOKEN}", "Bearer é".encode()):
            for path in ("api/status", "api/openapi.json", f"api/names?token={TOKEN}"):
                assert client.get(path, headers={"Authorization": given}).status_code == 401
        assert client.post("api/outlook", json={"queries": [{}]}).status_code == 401
        client.headers["Authorization"] = f"Bearer {TOKEN}"
        assert client.get("api/status").status_code == 200
        assert client.get("api/openapi.json").json()["paths"]["/api/names"]["get"]["security"]


def test_a_body_must_be_json_of_a_stated_and_small_size(client):
    as_json = {"Content-Type": "application/json"}
    for content, status in ((b" " * (MOST_BYTES + 1), 413), (iter([b"{}"]), 411), (b"{", 400)):
        response = client.post("api/forecast", content=content, headers=as_json)
        assert (response.status_code, list(response.json())) == (status, ["error"])


def test_only_the_pages_own_files_are_served(client):
    assert client.get("lib/api.js").headers["content-type"].startswith("text/javascript")
    for path in ("%2e%2e/api.py", "docs", "api/absent"):
        assert client.get(path).status_code == 404


def test_beyond_loopback_it_needs_a_token_that_is_long_enough(tmp_path, monkeypatch):
    # There is no run, so nothing would be served even if these passed.
    with pytest.raises(InputError, match=f"needs a token. Set {TOKEN_VARIABLE}"):
        serve(tmp_path, host="0.0.0.0", port=0)
    monkeypatch.setenv(TOKEN_VARIABLE, "short")
    with pytest.raises(InputError, match="16 or more"):
        serve(tmp_path, port=0)


def test_what_could_not_be_served_is_refused_at_once(with_outlook, clkge_run, tmp_path):
    run = with_outlook / "run"
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for place, options, message in (
            (run, {"port": taken.getsockname()[1]}, "Choose another --host or --port"),
            (run, {"port": 70000}, "0 to 65535"),
            (run, {"data": tmp_path}, "is not a store"),
            (run, {"labels": tmp_path}, "--labels is for a CLKGE run"),
            (clkge_run, {"data": tmp_path}, "--data is for a forecaster"),
            (clkge_run, {"labels": tmp_path / "absent.csv"}, "absent.csv"),
        ):
            with pytest.raises(InputError, match=message):
                serve(place, **{"port": 0} | options)
    with pytest.raises(InputError, match="takes `run`"):
        application({"run": str(run), "port": "1"})
    done = command("trainers.serve", "--run", tmp_path, "--port", 0, expect=2, cwd=ROOT)
    assert done.stderr.startswith("Error: There is no model")


def test_help_needs_no_heavy_library():
    script = "import sys, trainers.serve.__main__; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True).split()
    assert not {"ray", "torch", "fastapi", "pyarrow"} & set(loaded)
