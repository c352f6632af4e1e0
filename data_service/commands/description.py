"""What a store holds, for scripts and for people."""

from typing import Any

import numpy as np

from cluster.common.shell import print_fields
from cluster.storage.folder import Url
from data_service.core.clock import time_label
from data_service.ingestion.ledger import counts_of
from data_service.readers.feeds.codebooks import relation_name
from data_service.store.store import Store, open_store

GAPS_LISTED, GAPS_PRINTED = 100, 5


def describe(url: Url) -> dict[str, Any]:
    """What the newest version of a store holds."""
    return description(open_store(url))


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
    if store.is_ingested:
        result |= {"choices": manifest.choices, "entities_by_feed": manifest.entities_by_feed}
    if store.kind == "events":
        result["time"] = _time(store)
        result["by_cameo_root"] = {
            root: {
                "label": relation_name(root, "root"),
                **counts_of({(root, outcome): rows for outcome, rows in outcomes.items()}),
            }
            for root, outcomes in (manifest.fates or {}).items()
            if root
        }
    return result


def print_description(result: dict[str, Any]) -> None:
    fields = {key: value for key, value in result.items() if value != {}}
    roots, time = fields.pop("by_cameo_root", {}), fields.pop("time", None)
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
    print_fields(fields, as_json=False)
    if roots:
        reasons = sorted({reason for root in roots.values() for reason in root["dropped"]})
        print(f"\n{'CAMEO root':<38}", *(f"{name:>15}" for name in ("rows", "facts", *reasons)))
        for root in roots.values():
            rows = root["rows_read"]
            drops = (root["dropped"].get(reason, 0) for reason in reasons)
            cells = (f"{rows:,}", f"{root['facts']:,}", *(f"{n:,} ({n / rows:.0%})" for n in drops))
            print(f"{root['label']:<38}", *(f"{cell:>15}" for cell in cells))


def _time(store: Store) -> dict[str, Any]:
    times, clock = store.times()[0], store.clock
    step = 1 if clock else int(np.gcd.reduce(np.diff(times))) or 1
    empty = np.diff(times) // step - 1
    longest = np.sort(np.argsort(-empty, kind="stable")[: min(GAPS_LISTED, (empty > 0).sum())])
    gaps = [
        {
            "from": time_label(times[at] + step, clock),
            "to": time_label(times[at + 1] - step, clock),
            "steps": int(empty[at]),
        }
        for at in longest
    ]
    return {
        "step": clock or step,
        "first": time_label(times[0], clock),
        "last": time_label(times[-1], clock),
        "steps": len(times),
        "empty_steps": int(empty.sum()),
        "gaps": gaps,
    }
