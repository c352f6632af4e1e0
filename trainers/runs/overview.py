"""The functions behind `python -m trainers.runs list` and `compare`, and their tables."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any

from cluster.common.errors import InputError
from cluster.storage.folder import Folder, Url, default_storage
from cluster.storage.lease import is_leased
from cluster.storage.versions import outlasts_clean
from trainers.config.recipes import flatten
from trainers.output.sections import Section
from trainers.runs.records import PinnedRun
from trainers.runs.run_folder import RunFolder
from trainers.runs.saved_model import SavedModel

DEEPEST = 4  # As in sweeps/NAME/trials/0000.
MEASURES = ("mrr", "hits@1", "hits@3", "hits@10", "queries")
COMPARED = ("learner", "state", "data", "fingerprint", "model_version", "seconds")


@dataclass(frozen=True)
class Summary:
    """One row of `list`. What a run does not have yet is None."""

    run: str
    state: str
    """`running`, `finished`, `interrupted`, `diverged` or `unreadable`."""
    learner: str | None = None
    data: str | None = None
    fingerprint: str | None = None
    """Of the facts that it was trained and tested on."""
    synthetic: bool = False
    valid_mrr: float | None = None
    test_mrr: float | None = None
    model_version: int | None = None
    seconds: int | None = None
    bytes: int | None = None
    problem: str | None = None


def list_runs(url: Url | None = None) -> list[dict[str, Any]]:
    """Summarize each run at or below `url`, by name. The default is TIDEGRAPH_STORAGE."""
    folder, summaries = Folder.at(url) if url else default_storage(), []
    if url and not folder.names():
        raise InputError(f"There is no folder with files at {folder}.")
    for run in _runs_in(folder, DEEPEST):
        try:
            summaries.append(_read(run)[0])
        except InputError as error:  # One damaged run must not hide the others.
            summaries.append(Summary(str(run.folder), "unreadable", problem=str(error)))
    return [asdict(summary) for summary in summaries]


def compare(*urls: Url, all_settings: bool = False) -> dict[str, Any]:
    """Return `runs` as `list_runs` has them, `scores`, the `settings` that differ, and `warnings`.

    Each score and setting is a list with a value for each run, or None where it has none.
    """
    if len(urls) < 2:
        raise InputError("Name two runs to compare, or more.")
    summaries, scores, settings = zip(
        *(_read(RunFolder(Folder.at(url))) for url in urls), strict=True
    )
    warnings = []
    if len({summary.fingerprint for summary in summaries}) > 1:
        warnings.append("The runs differ in their data, so their scores are not comparable.")
    return {
        "runs": [asdict(summary) for summary in summaries],
        "scores": _side_by_side(scores),
        "settings": {
            key: values
            for key, values in _side_by_side(settings).items()
            if all_settings or any(value != values[0] for value in values)
        },
        "warnings": warnings,
    }


def list_section(runs: list[dict[str, Any]]) -> Section:
    place, names = _short_names(runs)
    rows = [
        [
            name,
            *(run["learner"], run["state"], _data_of(run), run["valid_mrr"], run["test_mrr"]),
            run["model_version"],
            run["bytes"] and f"{run['bytes'] / 1e6:,.1f}",
        ]
        for name, run in zip(names, runs, strict=True)
    ]
    columns = ["", "Learner", "State", "Data", "Valid MRR", "Test MRR", "Version", "MB"]
    return Section(f"Runs in {place}" if place else "Runs", columns, rows, "There are none.")


def comparison_sections(comparison: dict[str, Any]) -> list[Section]:
    runs = [run | {"data": _data_of(run)} for run in comparison["runs"]]
    columns = ["", *_short_names(runs)[1]]
    about = [[key.replace("_", " "), *(run[key] for run in runs)] for key in COMPARED]
    scores = [[key, *values] for key, values in comparison["scores"].items()]
    settings = [
        [key, *(None if value is None else str(value) for value in values)]
        for key, values in comparison["settings"].items()
    ]
    return [
        Section("Runs", columns, about),
        Section("Scores", columns, scores, "No run has a model yet."),
        Section("Settings", columns, settings, "They are the same."),
    ]


def _runs_in(folder: Folder, depth: int) -> Iterator[RunFolder]:
    names = folder.names()
    is_export = "model" in names and "manifests" in (folder / "model").names()
    if is_export or ("config.yaml" in names and {"data", "checkpoints", ".lease"} & set(names)):
        yield RunFolder(folder)
    elif depth and "manifests" not in names:  # A store has many files, and no runs.
        for name in names:
            if not name.startswith("."):
                with suppress(InputError):  # Such as a folder of another user's.
                    yield from _runs_in(folder / name, depth - 1)


@outlasts_clean
def _read(run: RunFolder) -> tuple[Summary, dict[str, Any], dict[str, Any]]:
    """A run's summary, its scores and its settings. An export has a model, and no config.yaml."""
    pinned, saved, settings = run.pinned(), SavedModel.find(run.model), run.recorded_settings()
    if not (pinned or saved):
        raise InputError(f"{run.folder} is not a run folder.")
    size, scores = sum(run.folder.sizes().values()), {}
    summary = Summary(str(run.folder), _state(run, pinned, saved, settings), bytes=size)
    if saved:
        metrics, settings = saved.metrics, settings or saved.manifest.settings
        scores = _scores(metrics.as_json())
        summary = replace(
            summary,
            learner=saved.manifest.learner,
            fingerprint=metrics.data,
            synthetic=metrics.synthetic,
            valid_mrr=scores.get("valid.mrr"),
            test_mrr=scores.get("test.mrr"),
            model_version=saved.version,
            seconds=round(metrics.seconds.total),
        )
    if pinned:
        data = pinned.data
        summary = replace(
            summary, learner=pinned.learner, data=data.source, synthetic=data.synthetic
        )
        # An update changes the facts that a graph is tested on, but not a forecaster's.
        if not (saved and saved.store.kind == "snapshots"):
            summary = replace(summary, fingerprint=data.fingerprint)
    return summary, scores, settings


def _state(
    run: RunFolder, pinned: PinnedRun | None, saved: SavedModel | None, settings: dict[str, Any]
) -> str:
    if is_leased(run.folder):
        return "running"
    if saved is None:
        return "interrupted"
    if (schedule := saved.manifest.metrics.schedule) is None:
        return "diverged"
    # An update may have a shorter schedule of its own.
    is_updated = pinned and pinned.data.fingerprint != saved.store.fingerprint
    is_longer = any(settings.get(key, done) > done for key, done in schedule.items())
    return "interrupted" if is_longer and not is_updated else "finished"


def _scores(metrics: dict[str, Any]) -> dict[str, Any]:
    """The ranking metrics of the splits, the baseline's, and the MRR over all updates."""
    flat = flatten(metrics)
    keys = [f"{split}.{measure}" for split in ("valid", "test") for measure in MEASURES]
    scores = {key: flat[key] for key in (*keys, "baseline.test.mrr") if key in flat}
    online = [update for update in metrics.get("online", []) if update["queries"]]
    if queries := sum(update["queries"] for update in online):
        total = sum(update["mrr"] * update["queries"] for update in online)
        scores |= {"online.mrr": total / queries, "online.queries": queries}
    return scores


def _side_by_side(mappings: tuple[dict[str, Any], ...]) -> dict[str, list[Any]]:
    keys = dict.fromkeys(key for mapping in mappings for key in mapping)
    return {key: [mapping.get(key) for mapping in mappings] for key in keys}


def _short_names(runs: list[dict[str, Any]]) -> tuple[str, list[str]]:
    """The folder that holds all the runs, and their names within it."""
    urls = [run["run"] for run in runs]
    place = urls[0].rpartition("/")[0] if urls else ""
    while place and not all(url.startswith(f"{place}/") for url in urls):
        place = place.rpartition("/")[0]
    return place, [url.removeprefix(f"{place}/") if place else url for url in urls]


def _data_of(run: dict[str, Any]) -> str | None:
    name = run["data"] and run["data"].rstrip("/").rpartition("/")[2]
    return f"{name or ''} (synthetic)" if run["synthetic"] else name
