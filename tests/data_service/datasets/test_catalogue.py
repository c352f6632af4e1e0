import shutil
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from cluster.common.errors import InputError
from data_service.datasets.catalogue import catalogue
from data_service.datasets.demo_events import demo_events
from data_service.datasets.sources import open_data


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A folder that a local HTTP server serves in GitHub's place."""
    served = tmp_path / "served"
    served.mkdir()
    handler = partial(SimpleHTTPRequestHandler, directory=served)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("TIDEGRAPH_MIRROR", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("TIDEGRAPH_STORAGE", str(tmp_path / "storage"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield served
        server.shutdown()


def serve(mirror, real_data, name):
    entry = catalogue()[name.casefold()]
    source, target = next(real_data.glob(f"*/{name}")), mirror / entry.source
    target.parent.mkdir(parents=True)
    if target.suffix != ".zip":
        return shutil.copytree(source, target, copy_function=shutil.copyfile)
    with zipfile.ZipFile(target, "w") as archive:
        for file in source.iterdir():
            archive.write(file, f"any/folder/{file.stem}")
    return target


@pytest.mark.parametrize("name", [entry.name for entry in catalogue().values()])
def test_a_catalogue_name_downloads_once(mirror, real_data, name):
    serve(mirror, real_data, name)
    kind = catalogue()[name.casefold()].kind
    store = open_data(name, kind)
    assert len(store.entities) > 7000
    mirror.rename(mirror.with_name("gone"))
    assert open_data(name.lower(), kind) == store


def test_a_changed_download_is_refused_and_not_kept(mirror, real_data, tmp_path):
    with (serve(mirror, real_data, "ICEWS14") / "test.txt").open("a") as file:
        file.write("0\t0\t1\t365\n")
    with pytest.raises(InputError, match=r"test\.txt fails its SHA-256"):
        open_data("ICEWS14", "events")
    assert not (tmp_path / "storage").exists()


def test_a_failed_download_says_what_to_do(mirror):
    with pytest.raises(InputError, match=r"\(404\).*--data"):
        open_data("ICEWS18", "events")


def test_a_misspelled_name_gets_the_nearest():
    with pytest.raises(InputError, match="Did you mean 'ICEWS14'"):
        open_data("ICEWS-14", "events")


def test_the_demo_is_labelled_and_always_the_same():
    assert open_data("demo", "events").synthetic
    assert demo_events().fingerprint == demo_events().fingerprint
