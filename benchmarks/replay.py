"""Online accuracy: from the first validation step on, predict a step and then learn from it.

    python -m benchmarks.replay RUN [update.key=value ...]

Every step is a real ingest and a real update in this process, so the seconds leave out its start.
"""

import sys
import time
from dataclasses import replace
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.support.measuring import seconds
from cluster.storage.folder import Folder
from cluster.training.ranks import Ranks
from data_service import ingest
from data_service.core.facts import COLUMNS, OBJECT, SUBJECT, TIME
from data_service.store.store import Store
from trainers.config.recipes import parse_overrides
from trainers.diffutkg.forecasting.forecaster import calibration_of
from trainers.diffutkg.metrics import ForecastMetrics, ForecastResult, pooled_mrr
from trainers.diffutkg.scoring.evaluation import Queries
from trainers.diffutkg.scoring.predictor import Predictor
from trainers.diffutkg.settings import DiffuTKGSettings
from trainers.diffutkg.training.learner import DiffuTKGLearner
from trainers.diffutkg.updates import update_run
from trainers.ranking.metrics import summarize
from trainers.runs.records import StageResult
from trainers.runs.run_folder import RunFolder
from trainers.runs.saved_model import SavedModel


def frozen_on_newcomers(saved: SavedModel) -> float | None:
    """The test MRR of the queries that name an entity which training does not."""
    settings = DiffuTKGSettings.of(saved.manifest.settings)
    learner = DiffuTKGLearner(settings, saved.store, Ranks())
    train, test = (learner.timeline.split(learner.facts, name) for name in ("train", "test"))
    is_new = ~np.isin(test[:, [SUBJECT, OBJECT]], train[:, [SUBJECT, OBJECT]]).all(1)
    queries = Queries(test[is_new], len(saved.store.entities), Ranks(), test)
    model = learner.build(0, saved.weights()).eval()
    predictor = Predictor(model, learner.histories.at(learner.timeline.test_from))
    return summarize(queries.rank(predictor.scores)[:, 1]).mrr


def main(url: str, changes: list[str], scratch: Path) -> None:
    saved = SavedModel.open(RunFolder(Folder.at(url)).model, "diffutkg")
    graph, run = saved.store.graph(), RunFolder(Folder.at(scratch / "run"))
    times, timeline = graph.facts[:, TIME], graph.timeline
    early = replace(graph, facts=graph.facts[times < timeline.valid_from])
    store = Store.create(Folder.at(scratch / "store"), early)
    calibration = ForecastResult(calibration=calibration_of(saved).as_json())
    record = saved.manifest.replace(
        results=[StageResult.of(saved.manifest.results[0], calibration)]
    )
    SavedModel.publish(run.model, store, record, saved.weights())

    overrides = parse_overrides(["cluster.workers=0", *changes])
    costs, names = [], [pa.array(n) for n in (graph.entities, graph.relations, graph.entities)]
    for step in np.unique(times[times >= timeline.valid_from]):
        *ids, time_column = graph.facts[times == step].T
        columns = [*(some.take(at) for some, at in zip(names, ids, strict=True)), time_column]
        pq.write_table(pa.table(columns, list(COLUMNS["events"])), scratch / f"{step}.parquet")
        ingest(scratch / f"{step}.parquet", store.folder.url)
        started = time.process_time()
        wall = seconds(lambda: update_run(run, store.folder.url, overrides))
        costs.append((wall, time.process_time() - started))

    online = ForecastMetrics.of(SavedModel.open(run.model, "diffutkg").metrics).online
    valid = [update for update in online if int(update.first) < timeline.test_from]
    test = online[len(valid) :]
    frozen, (wall, cpu) = saved.metrics.as_json(), map(median, zip(*costs, strict=True))
    print(f"{url} {' '.join(changes)}: online (frozen)")
    print(f"validation MRR  {pooled_mrr(valid):.4f} ({frozen['valid']['mrr']:.4f})")
    print(f"test MRR        {pooled_mrr(test):.4f} ({frozen['test']['mrr']:.4f})")
    newcomers = pooled_mrr([update.with_newcomers for update in test])
    print(f"… of newcomers  {newcomers:.4f} ({frozen_on_newcomers(saved):.4f})")
    print(f"an update takes {wall:.1f} s, and {cpu:.1f} s of CPU")
    print(f"training took   {frozen['seconds']['total']:.0f} s")


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        main(sys.argv[1], sys.argv[2:], Path(temporary))
