"""What a store holds, for scripts and for people."""

from typing import Any

import numpy as np

from cluster.common.shell import print_fields
from cluster.storage.errors import MissingFileError
from cluster.storage.folder import Url
from cluster.storage.versions import outlasts_clean
from data_service.core.clock import time_label
from data_service.provenance.accounts import NO_ROOT, counts_of
from data_service.provenance.coverage import describe_coverage
from data_service.readers.feeds.codebooks import relation_name
from data_service.store.store import Store, open_store

GAPS_LISTED = 100
GAPS_PRINTED = 5


@outlasts_clean
def describe(url: Url) -> dict[str, Any]:
    """Return what the newest version of a store holds, and what became of every row."""
    return description(open_store(url))


def description_or_newest(store: Store) -> dict[str, Any]:
    """Describe a version that was just published, unless it has been cleaned away since."""
    try:
        return description(store)
    except MissingFileError:
        return describe(store.folder.url)


def description(store: Store) -> dict[str, Any]:
    manifest = store.manifest
    result: dict[str, Any] = {
        "store": store.folder.url,
        "version": store.version,
        "kind": store.kind,
        "synthetic": store.synthetic,
        "fingerprint": store.fingerprint,
        **manifest.counts.as_json(),
        "layout": store.layout.as_json(),
    }
    if manifest.files is not None:
        result |= {"files": manifest.files, "malformed": manifest.malformed}
    if manifest.malformed:
        result["malformed_rows_in"] = (store.folder / "malformed").url
    if store.is_ingested and manifest.choices:
        result |= {"choices": manifest.choices, "entities_by_feed": manifest.entities_by_feed}
    if store.kind == "events":
        result["time"] = _time_range(store)
        result["by_cameo_root"] = _counts_by_root(store)
        result |= describe_coverage(store)
    return result


def print_description(result: dict[str, Any]) -> None:
    """Print what `describe` or `ingest` returned."""
    fields = {key: value for key, value in result.items() if value != {}}
    roots = fields.pop("by_cameo_root", None)
    time = fields.pop("time", None)
    covered, gdelt = fields.pop("covered", None), fields.pop("gdelt", None)
    if ingested := fields.pop("ingested", None):
        counts = {key: value for key, value in ingested.items() if isinstance(value, int)}
        fields["this_ingest"] = counts | ingested["dropped"] | {"skipped": len(ingested["skipped"])}
    if time:
        fields["time"] = (
            f"{time['first']} to {time['last']}: {time['steps']:,} steps of {time['step']} "
            f"with facts, {time['empty_steps']:,} without"
        )
        longest = sorted(time["gaps"], key=lambda gap: -gap["steps"])[:GAPS_PRINTED]
        gaps = "; ".join(f"{gap['from']} to {gap['to']}" for gap in longest)
        fields["longest_gaps"] = gaps or "none"
    if covered:
        stretches = [f"{one['from']} until {one['until']}" for one in covered[-GAPS_PRINTED:]]
        fields["files_cover"] = "; ".join(["..."] * (len(covered) > GAPS_PRINTED) + stretches)
    if gdelt:
        fields["missing_files"] = _missing_files(gdelt)
    print_fields(fields, as_json=False)
    if roots:
        print()
        _print_roots(list(roots.values()))


def _missing_files(gdelt: dict[str, Any]) -> str:
    longest = sorted(gdelt["missing"], key=lambda gap: -gap["quarter_hours"])[:GAPS_PRINTED]
    gaps = [gap["from"] + f" to {gap['to']}" * (gap["quarter_hours"] > 1) for gap in longest]
    count = gdelt["missing_quarter_hours"]
    text = f"{count:,} quarter-hour{'' if count == 1 else 's'} of GDELT"
    if gaps:
        text += f"{', most in' if len(gdelt['missing']) > len(gaps) else ':'} {'; '.join(gaps)}"
    if to_come := gdelt["quarter_hours_to_come"]:
        text += f". The last step lacks {to_come:,} more"
    return text


def _counts_by_root(store: Store) -> dict[str, dict[str, Any]]:
    roots = {}
    for root, by_outcome in (store.manifest.fates or {}).items():
        if root != NO_ROOT:
            counts = counts_of({(root, outcome): rows for outcome, rows in by_outcome.items()})
            roots[root] = {"label": relation_name(root, "root"), **counts.as_json()}
    return roots


def _time_range(store: Store) -> dict[str, Any]:
    """Describe the times that have facts, and the longest gaps between them in order of time."""
    times, _ = store.times()
    clock = store.clock
    # Plain numbers may advance by more than one, such as hours that advance by days.
    step = 1 if clock else max(int(np.gcd.reduce(np.diff(times))), 1)
    gap_steps = np.diff(times) // step - 1  # The empty steps after each time.
    listed = min(GAPS_LISTED, np.count_nonzero(gap_steps))
    longest = np.argsort(-gap_steps, kind="stable")[:listed]
    gaps = [
        {
            "from": time_label(times[index] + step, clock),
            "to": time_label(times[index + 1] - step, clock),
            "steps": int(gap_steps[index]),
        }
        for index in np.sort(longest)
    ]
    return {
        "step": clock or step,
        "first": time_label(times[0], clock),
        "last": time_label(times[-1], clock),
        "steps": len(times),
        "empty_steps": int(gap_steps.sum()),
        "gaps": gaps,
    }


def _print_roots(roots: list[dict[str, Any]]) -> None:
    def print_row(label: str, cells: list[str]) -> None:
        print(f"{label:<38}", *(f"{cell:>15}" for cell in cells))

    reasons = sorted({reason for root in roots for reason in root["dropped"]})
    print_row("CAMEO root", ["rows", "facts", *reasons])
    for root in roots:
        cells = [f"{root['rows_read']:,}", f"{root['facts']:,}"]
        for reason in reasons:
            dropped = root["dropped"].get(reason, 0)
            cells.append(f"{dropped:,} ({dropped / root['rows_read']:.0%})")
        print_row(root["label"], cells)
