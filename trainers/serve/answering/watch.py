"""The watch list, with what has changed on it since the step before."""

from trainers import diffutkg
from trainers.diffutkg.forecasting.forecaster import Forecaster
from trainers.serve.questions import Watch
from trainers.serve.replies import Result


def watch_list(model: Forecaster, question: Watch) -> Result:
    """The earlier list is today's model's, from the events before the last step.

    So a change comes from that step's events, and not from an update in between.
    """
    table = model.outlook(**question.model_dump())
    about: Result = diffutkg.about(table) | {"previous_from": None, "left": []}
    unknown = {"previous_rank": None, "previous_probability": None, "previous_expected": None}
    rows = [{"rank": rank, **row, **unknown} for rank, row in enumerate(table.to_pylist(), 1)]
    if not rows or len(model.graph.times().times) < 2:
        return {"answers": rows, "about": about}

    at = about["last_event"]
    options = question.model_dump(exclude={"evidence"})
    earlier = model.outlook(**options, at=at, evidence=0).to_pylist()
    ranks = {(row["subject"], row["object"]): rank for rank, row in enumerate(earlier, 1)}
    cells = [{role: row[role] for role in ("subject", "relation", "object")} for row in rows]
    figures = model.outlook_many(cells, within=question.within, at=at, evidence=0).to_pylist()
    for row, before in zip(rows, figures, strict=True):
        row["previous_rank"] = ranks.pop((row["subject"], row["object"]), None)
        row["previous_probability"] = before["probability"]
        row["previous_expected"] = before["expected"]
    left = [
        {"subject": subject, "object": target, "previous_rank": rank}
        for (subject, target), rank in ranks.items()
    ]
    return {"answers": rows, "about": about | {"previous_from": at, "left": left}}
