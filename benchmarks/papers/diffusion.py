"""What noise and reverse steps earn in a forecast, on validation: the mean over some runs.

python -m benchmarks.papers.diffusion RUN...
"""

import sys
from typing import Any

import numpy as np

from cluster.storage.folder import Folder
from cluster.training.ranks import Ranks
from trainers.diffutkg.forecasting.forecaster import calibration_of
from trainers.diffutkg.scoring.evaluation import FILTERED, Queries
from trainers.diffutkg.scoring.predictor import Predictor
from trainers.diffutkg.settings import DiffuTKGSettings
from trainers.diffutkg.training.learner import DiffuTKGLearner
from trainers.runs.run_folder import RunFolder
from trainers.runs.saved_model import SavedModel

VARIANTS = {
    "the noise's mean": {"noise": 0, "samples": 1, "steps": 1},
    "one draw": {"noise": 1, "samples": 1, "steps": 1},
    "four draws": {"noise": 1, "samples": 4, "steps": 1},
    "the mean, ten steps": {"noise": 0, "samples": 1, "steps": 10},
    "four draws, ten steps": {"noise": 1, "samples": 4, "steps": 10},
}
COLUMNS = ("MRR", "Unseen", "Hits@10", "ECE", "AUROC")


def validation_scores(saved: SavedModel, inference: dict[str, Any]) -> list[float]:
    """Return COLUMNS, under the run's own calibration. The store must be a single shard."""
    changes = {f"inference.{key}": value for key, value in inference.items()}
    store, calibration = saved.store, calibration_of(saved)
    learner = DiffuTKGLearner(
        DiffuTKGSettings.of(saved.manifest.settings | changes), store, Ranks()
    )
    timeline = store.timeline
    [events] = learner.histories.events_between(timeline.valid_from, timeline.test_from - 1)
    queries = Queries(timeline.in_steps(events), store.manifest.counts.entities, Ranks())
    model = learner.build(0, {}).eval()
    model.load_state_dict(saved.weights())
    predictor = Predictor(model, learner.histories.at(timeline.valid_from))

    results = predictor.evaluate(queries, calibration=calibration)
    ranks, uncertainty = results.ranks[:, FILTERED].numpy(), results.uncertainty(calibration)
    return [
        np.mean(1 / ranks),
        np.mean(1 / ranks[~results.is_seen]),
        float(np.mean(ranks <= 10)),
        uncertainty.ece,
        uncertainty.new_answers.auroc or np.nan,
    ]


def main(urls: list[str]) -> None:
    models = [SavedModel.open(RunFolder(Folder.at(url)).model, "diffutkg") for url in urls]
    print(" " * 24 + "".join(f"{name:<17}" for name in COLUMNS))
    for name, inference in VARIANTS.items():
        scores = np.array([validation_scores(saved, inference) for saved in models])
        cells = (f"{column.mean():.4f} ± {column.std():.4f}  " for column in scores.T)
        print(f"{name:<24}{''.join(cells)}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
