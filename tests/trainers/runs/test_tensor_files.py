import pytest
import safetensors.torch
import torch

from cluster.storage.folder import Folder
from cluster.training import partition as partition_module
from cluster.training.partition import WHOLE, RowPartition
from cluster.training.ranks import Ranks
from trainers.runs import tensor_files
from trainers.runs.tensor_files import DTYPES, read_metadata, read_tensors, tensor_file


def test_the_library_reads_what_is_written(tmp_path):
    tensors = {str(dtype): torch.arange(3).to(dtype) for dtype in DTYPES}
    tensors |= {
        "column": torch.rand(4, 2)[:, 0],
        "scalar": torch.tensor(2.5),
        "empty": torch.zeros(0, 4),
        "turned": torch.rand(2, 3).T,
    }
    with tensor_file(Folder.at(tmp_path), tensors, WHOLE, {"note": "é"}) as file:
        torch.testing.assert_close(safetensors.torch.load(file.read_bytes()), tensors)
        torch.testing.assert_close(read_tensors(file, WHOLE), tensors)
        assert read_metadata(file) == {"note": "é"}


@pytest.mark.parametrize("size", [0, 2, 23])
@pytest.mark.parametrize("rank", range(3))
def test_a_rank_reads_only_its_rows_of_a_table(tmp_path, monkeypatch, size, rank):
    monkeypatch.setattr(tensor_files, "ROWS_AT_ONCE", 5)
    tensors = {key: torch.rand(size, 2) for key in ("best:table", "optimizer:table/sum", "other")}
    safetensors.torch.save_file(tensors, tmp_path / "file")
    expected = {key: rows if key == "other" else rows[rank::3] for key, rows in tensors.items()}
    found = read_tensors(tmp_path / "file", RowPartition(Ranks(rank, 3), ("table",)))
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def test_a_table_is_drawn_the_same_on_any_number_of_ranks(monkeypatch):
    monkeypatch.setattr(partition_module, "ROWS_AT_ONCE", 4)

    def drawn(partition):
        torch.manual_seed(0)
        return partition.normal_rows(15, 16, 0.1)

    torch.manual_seed(0)
    whole = 0.1 * torch.randn(15, 16)
    assert torch.equal(drawn(WHOLE), whole)
    for rank in range(3):
        assert torch.equal(drawn(RowPartition(Ranks(rank, 3), ("table",))), whole[rank::3])
