"""python -m data_service ingest | describe"""

from typing import Annotated

import typer

from cluster.shell import JsonFlag, new_app, print_fields, run_app
from data_service import sources

app = new_app("Fill and inspect the stores that the trainers read.")


@app.command()
def ingest(
    source: Annotated[str, typer.Argument(help="A folder in a benchmark's layout.")],
    to: Annotated[str, typer.Option(help="The store: a path or any fsspec URL.")],
    as_json: JsonFlag = False,
) -> None:
    """Check the files and fill a store from them."""
    print_fields(sources.ingest(source, to), as_json)


@app.command()
def describe(
    url: Annotated[str, typer.Argument(help="The store.")], as_json: JsonFlag = False
) -> None:
    """Say what a store holds."""
    print_fields(sources.describe(url), as_json)


if __name__ == "__main__":
    run_app(app, "data_service")
