import pytest

from data_service import ingest
from tests.data_service.feeds import named_facts


@pytest.fixture
def read(tmp_path):
    """From a file's content to its facts. The store's description is kept as `read.result`."""

    def read(content, name="file.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        read.result = ingest(tmp_path / name, tmp_path / "store", **options)
        return named_facts(tmp_path / "store")

    return read
