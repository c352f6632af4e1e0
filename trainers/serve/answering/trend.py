"""Past counts in the outlook's own terms, so that a chart of them can run on into it.

`history` counts an event once in its step, and by the calendar. An outlook counts every report, in
a window that starts after the last event.
"""

import numpy as np

from data_service.core.facts import OBJECT, RELATION, SUBJECT, TIME
from trainers import diffutkg
from trainers.diffutkg.forecasting.forecaster import Forecaster
from trainers.diffutkg.forecasting.questions import step_label
from trainers.diffutkg.outlooks.reports import COUNT
from trainers.serve.questions import Trend
from trainers.serve.replies import Result


def trend(model: Forecaster, question: Trend) -> Result:
    """The windows go back no further than the outlook looks. An end that is left out is anyone.

    With both ends, `about.outlook` is the outlook's row for the next window.
    """
    table = model.outlook(**question.model_dump(exclude={"windows"}), top=1, evidence=0)
    about, timeline = diffutkg.about(table), model.timeline
    assert model.saved_outlook
    past, window = model.saved_outlook.past(model.next_step), about["steps"]

    events = past.events
    for column, name in ((SUBJECT, about["subject"]), (OBJECT, about["object"])):
        if name is not None:
            events = events[events[:, column] == model.entities.id_of(name)]
    if about["relations"]:
        relations = [model.relations.id_of(name) for name in about["relations"]]
        events = events[np.isin(events[:, RELATION], relations)]
    by_step = np.bincount(events[:, TIME], events[:, COUNT], minlength=len(past.shares))

    rows = []
    stops = range(past.origin, past.first, -window)[: question.windows]
    for stop in reversed(stops):
        steps = slice(max(stop - window - past.first, 0), stop - past.first)
        covered = float(past.shares[steps].sum()) / window
        rows.append(
            {
                "from": step_label(stop - window, timeline),
                "until": step_label(stop - 1, timeline),
                "count": int(by_step[steps].sum()) if covered else None,
                "covered": covered,
            }
        )
    is_pair = None not in (about["subject"], about["object"])
    return {
        "answers": rows,
        "about": about | {"outlook": table.to_pylist()[0] if is_pair else None},
    }
