"""Storage that loses a reply, cannot refuse a second writer, is away, or is full."""

import errno
import os
import sys
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import fsspec
import pytest
import s3fs
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from cluster.common.errors import InputError
from cluster.common.shell import run_app
from cluster.storage.folder import Folder
from cluster.storage.versions import Versions
from data_service import describe, ingest
from data_service.__main__ import app
from tests.data_service.stores import table
from tests.support import command, free_port


class Proxy(BaseHTTPRequestHandler):
    """Stands before the tests' own S3 server, and signs each request anew."""

    protocol_version = "HTTP/1.1"

    def forward(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name: self.headers[name] for name in self.server.passes if name in self.headers}
        request = AWSRequest(self.command, self.server.target + self.path, headers, body)
        keys = Credentials(os.environ["AWS_ACCESS_KEY_ID"], os.environ["AWS_SECRET_ACCESS_KEY"])
        S3SigV4Auth(keys, "s3", "us-east-1").add_auth(request)
        connection = HTTPConnection(self.server.target.removeprefix("http://"))
        connection.request(self.command, self.path, body, dict(request.headers))
        reply = connection.getresponse()
        content = reply.read()
        connection.close()

        if self.command == "PUT" and "manifests" in self.path:
            self.server.commits.append(reply.status)
            if len(self.server.commits) == 1:
                self.close_connection = True  # The reply is lost.
                return
        self.send_response(reply.status)
        for name in ("ETag", "Last-Modified", "Content-Type", "Content-Range"):
            if value := reply.getheader(name):
                self.send_header(name, value)
        self.send_header("Content-Length", reply.getheader("Content-Length", len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward

    def log_message(self, *_):
        pass


@pytest.fixture
def proxy(s3, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as server:
        server.target, server.commits = os.environ["AWS_ENDPOINT_URL"], []
        server.passes = ["Range", "If-None-Match"]
        Thread(target=server.serve_forever, daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        filesystem = s3fs.S3FileSystem(endpoint_url=endpoint, use_listings_cache=False)

        def locate(folder, name=""):
            return filesystem, f"{folder.url.removeprefix('s3://')}/{name}".rstrip("/")

        monkeypatch.setattr(Folder, "locate", locate)
        monkeypatch.setattr("cluster.storage.folder._exclusive_buckets", set())
        yield server
        server.shutdown()


def test_a_commit_whose_reply_is_lost_has_still_won(proxy):
    versions = Versions(Folder("s3://runs/lost-reply"), format=1)
    assert versions.commit(1, {"same": "content"})
    assert proxy.commits == [200, 412]
    assert not versions.commit(1, {"same": "content"})


def test_a_server_that_ignores_conditional_writes_is_refused(proxy):
    proxy.passes.remove("If-None-Match")
    folder = Folder("s3://runs/unconditional")
    with pytest.raises(InputError, match="ignores conditional writes"):
        Versions(folder, format=1).commit(1, {})
    assert folder.names() == []


def test_a_disk_without_hard_links_is_refused_for_writing_alone(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    ingest(table(tmp_path / "a", [1]), tmp_path / "store")
    monkeypatch.setattr(os, "link", refuse)
    with pytest.raises(InputError, match="no hard links"):
        ingest(table(tmp_path / "b", [2]), tmp_path / "store")
    assert describe(tmp_path / "store")["facts"] == 2


def test_a_file_system_that_only_looks_before_it_writes_is_refused(monkeypatch):
    monkeypatch.setattr(Folder, "locate", lambda *_: (fsspec.AbstractFileSystem(), "a"))
    with pytest.raises(InputError, match="cannot create a file exclusively"):
        Folder("plain://bucket").create("a", b"1")


def test_a_full_disk_exits_with_1_and_loses_nothing(tmp_path, monkeypatch, capsys):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    store = tmp_path / "store"
    ingest(table(tmp_path / "a", [1]), store)
    arguments = ["ingest", str(table(tmp_path / "b", [2])), "--to", str(store)]
    monkeypatch.setattr(sys, "argv", ["data_service", *arguments])
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(SystemExit) as end:
        run_app(app, "data_service")
    assert (end.value.code, describe(store)["facts"]) == (1, 2)
    assert "No space left" in capsys.readouterr().err


def test_a_server_that_is_away_exits_with_1():
    nowhere = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_port()}",
        "AWS_ACCESS_KEY_ID": "tests",
        "AWS_SECRET_ACCESS_KEY": "not-a-secret",
        "AWS_MAX_ATTEMPTS": "1",
    }
    done = command("data_service", "describe", "s3://events/x", expect=1, env=os.environ | nowhere)
    assert "that the server is up" in done.stderr
