"""The next version of a store of snapshots, from tables without time: each is one snapshot."""

from collections import Counter

from cluster.storage.versions import Versions
from data_service.core.growth import Snapshot, SnapshotBuilder, Triple
from data_service.datasets.snapshots import warn_of_lookalikes
from data_service.ingestion.blocks import Block
from data_service.ingestion.ledger import RowOutcomes, outcomes_of
from data_service.ingestion.parsing import KEPT, Report
from data_service.store.manifest import StoreManifest
from data_service.store.store import Store, write_files


def append_snapshots(
    versions: Versions, store: Store | None, blocks: list[Block], reports: list[Report]
) -> tuple[StoreManifest, RowOutcomes]:
    """In this process, since the learner holds such a graph in one process too."""
    triples: dict[str, list[Triple]] = {report.name: [] for report in reports}
    for block in blocks:
        rows, summary, start = block.rows(), block.summary, 0
        names = (summary.entities, summary.relations, summary.entities)
        columns = [n.take(c).to_pylist() for n, c in zip(names, rows.columns, strict=False)]
        named = list(zip(*columns, strict=True))
        for table, size in summary.tables:
            triples.get(table, []).extend(named[start : start + size])
            start += size

    growth = SnapshotBuilder(store.graph() if store else None)
    added = sum(growth.add(Snapshot(train=t), skip_if_empty=True) for t in triples.values())
    graph = growth.graph()
    warn_of_lookalikes(graph.entities, graph.relations)
    fates: RowOutcomes = Counter()
    for (_, fate), count in outcomes_of(reports).items():
        fates["", fate] += count
    fates.update({("", "repeat"): -added, ("", KEPT): added})
    return write_files(versions, graph), fates
