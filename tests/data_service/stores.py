"""Small tables and stores for the tests of ingesting, views and export."""

from data_service import ingest
from data_service.datasets.sources import open_data, select
from data_service.store.views import ViewSettings
from tests.data_service.feeds import write

HEADER = ["subject", "relation", "object", "time"]


def table(file, days, names="ab"):
    """Write a fact for each of `names` on each of these days of January 2025."""
    rows = [[name, "meets", f"x{day % 3}", f"2025-01-{day:02d}"] for day in days for name in names]
    return write(file, [HEADER, *rows])


def view_of(url, kind="events", **settings):
    view = ViewSettings(**settings)
    return select(open_data(url, kind, view), kind, view)


def twenty_days(folder):
    """Make a store with two facts a day, and a rare actor on the first day and the last."""
    files = [table(folder / "a", range(1, 21)), table(folder / "b", [1, 20], ["rare"])]
    ingest(files, folder / "store")
    return folder / "store"
