"""A model to take away: its named embeddings, and all that it needs to forecast elsewhere."""

from cluster.common.errors import InputError
from cluster.storage.folder import Folder
from cluster.storage.lease import sole_writer
from data_service.history.shards import EventShards
from data_service.store.manifest import FollowedStore
from data_service.store.store import Store
from trainers.diffutkg.forecasting.forecaster import Forecaster
from trainers.diffutkg.metrics import ForecastResult
from trainers.diffutkg.outlooks.record import with_source
from trainers.diffutkg.scoring.builder import needs_of
from trainers.diffutkg.settings import DiffuTKGSettings
from trainers.output.embedding_files import NamedRows, write_embeddings
from trainers.runs.records import CompanionRecord, StageResult
from trainers.runs.run_folder import RunFolder
from trainers.runs.saved_model import SavedModel, add_tensors


def write_bundle(forecaster: Forecaster, followed: FollowedStore, folder: Folder) -> list[str]:
    """Write the model with all history up to now, and its embeddings. Return their URLs.

    `followed` is what a store must match, to be given to the bundle as `--data`.
    """
    saved, graph = forecaster.saved, forecaster.graph
    model_folder = RunFolder(folder).model
    if "config.yaml" in folder.names() or Store.find(folder):
        raise InputError(f"{folder} is a run folder or a store. Export to a place of its own.")
    # An old model has no stored calibration, so the one in use is written into the last result.
    *earlier, last = saved.record.results
    calibrated = StageResult.of(last, ForecastResult(calibration=forecaster.calibration.as_json()))
    record = saved.record.replace(results=[*earlier, calibrated], published=saved.published)
    with sole_writer(folder):
        manifest = graph.write_to(model_folder).replace(followed=followed.replace(store=None))
        store = Store(model_folder, 0, manifest)
        shards = EventShards(store, needs_of(DiffuTKGSettings.of(saved.manifest.settings)))
        shards.copy_summaries(saved.store.summaries, store.summaries)
        shards.build()
        record = record.replace(summaries=shards.summary_names)
        if outlook := forecaster.saved_outlook:
            copy = with_source(outlook.record, saved.folder, store, forecaster.source, model_folder)
            weights_file = add_tensors(model_folder, "weights", outlook.weights)
            record = record.replace(
                companion=CompanionRecord.of(copy.replace(weights_file=weights_file))
            )
        SavedModel.publish(model_folder, store, record, forecaster.weights)

    relation_table = forecaster.model.relations
    relation_rows = None if relation_table is None else relation_table.detach().numpy()
    files = write_embeddings(
        folder,
        entities=NamedRows(graph.entities, forecaster.model.entity_table().detach().numpy()),
        relations=NamedRows(graph.relations, relation_rows),
    )
    return [*files, str(model_folder)]
