from data_service import describe, ingest
from data_service.commands.description import print_description
from tests.data_service.feeds import gdelt_row, write
from tests.data_service.stores import table


def test_the_gaps_are_the_steps_without_facts(tmp_path):
    ingest(table(tmp_path / "feed", [1, 2, 4, 9]), tmp_path / "store")
    assert describe(tmp_path / "store")["time"] == {
        "step": "day",
        "first": "2025-01-01",
        "last": "2025-01-09",
        "steps": 4,
        "empty_steps": 5,
        "gaps": [
            {"from": "2025-01-03", "to": "2025-01-03", "steps": 1},
            {"from": "2025-01-05", "to": "2025-01-08", "steps": 4},
        ],
    }


def test_the_printed_table_accounts_for_the_rows_of_each_cameo_root(tmp_path, capsys):
    rows = [gdelt_row("BENIN", "042", target) for target in ("TOGO", "TOGO", "TOGO", "")]
    print_description(ingest(write(tmp_path / "feed", rows), tmp_path / "store"))
    heading, row = (" ".join(line.split()) for line in capsys.readouterr().out.splitlines()[-2:])
    assert heading == "CAMEO root rows facts no actor repeat"
    assert row == "confers with (04) 4 1 1 (25%) 2 (50%)"
