"""A model to take away: its named embeddings, and all that it needs to forecast elsewhere."""

from tempfile import TemporaryDirectory

from cluster.common.errors import InputError
from cluster.storage.folder import Folder
from data_service.store.manifest import FollowedStore
from data_service.store.store import Store
from trainers.diffutkg.forecasting.forecaster import Forecaster
from trainers.diffutkg.metrics import ForecastResult
from trainers.output.embedding_files import write_embeddings
from trainers.runs.records import StageResult
from trainers.runs.run_folder import RunFolder
from trainers.runs.saved_model import SavedModel


def write_bundle(forecaster: Forecaster, followed: FollowedStore, folder: Folder) -> list[str]:
    """`followed` is what a store must match, to be given to the bundle as `--data`."""
    bundle, saved, graph = RunFolder(folder), forecaster.saved, forecaster.graph
    if "config.yaml" in folder.names() or Store.find(folder):
        raise InputError(f"{folder} is a run folder or a store. Export to a place of its own.")
    *earlier, last = saved.manifest.results
    calibrated = StageResult.of(last, ForecastResult(calibration=forecaster.calibration.as_json()))
    record = saved.manifest.replace(results=[*earlier, calibrated], published=saved.published)
    with TemporaryDirectory() as scratch:
        store = Store.create(Folder(scratch), graph, followed=followed.replace(store=None))
        SavedModel.publish(bundle.model, store, record, forecaster.weights)
    predictor = forecaster.predictor
    relations = predictor.model.relations
    kinds = graph.relations, None if relations is None else relations.detach().numpy()
    return [
        *write_embeddings(folder, (graph.entities, predictor.table.numpy()), kinds),
        str(bundle.model),
    ]
