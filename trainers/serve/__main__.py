"""python -m trainers.serve --run URL"""

import sys
import threading
import webbrowser
from contextlib import redirect_stdout
from typing import Annotated

import typer

from cluster.common.shell import new_app, run_app
from trainers.serve import api

app = new_app("Serve a run's answers over HTTP, with a page that shows them.")


@app.command()
def serve(
    run: Annotated[str, typer.Option(metavar="URL", help="A run of either learner.")],
    host: Annotated[
        str, typer.Option(help="Any other than loopback needs a token in TIDEGRAPH_SERVE_TOKEN.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(help="0 takes any free one.")] = 8000,
    data: Annotated[
        str | None, typer.Option(metavar="URL", help="A forecaster's store, if it has moved.")
    ] = None,
    labels: Annotated[
        str | None, typer.Option(metavar="FILE", help="Readable names for a CLKGE run's ids.")
    ] = None,
    opens: Annotated[bool, typer.Option("--open", help="Open the page in a browser.")] = False,
) -> None:
    """Answer from the run's newest model and events, until stopped. Prints the page's address."""
    results = sys.stdout

    def announce(address: str) -> None:
        print(address, file=results, flush=True)
        if opens:  # Some browsers return only when they are closed.
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()

    with redirect_stdout(sys.stderr):  # Ray prints its notices, such as of a dead replica.
        api.serve(run, host=host, port=port, data=data, labels=labels, on_ready=announce)


if __name__ == "__main__":
    run_app(app, "trainers.serve")
