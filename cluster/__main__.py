"""python -m cluster up | down | status"""

from typing import Annotated

import typer

from cluster.common.shell import JsonFlag, new_app, print_fields, run_app
from cluster.runtime import head

app = new_app("A local Ray head node with its dashboard: on loopback, with a token, no telemetry.")


@app.command()
def up(
    cpus: Annotated[int | None, typer.Option(min=1, help="CPUs to offer. Default: all.")] = None,
    port: Annotated[int, typer.Option(min=1, max=65535, help="Ray's own port.")] = 6379,
    dashboard_port: Annotated[int, typer.Option(min=1, max=65535, help="Also for jobs.")] = 8265,
    metrics_port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="For Prometheus. Default: any free one.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Start the head node, and print how to submit to it."""
    print_fields(head.up(cpus, port, dashboard_port, metrics_port), as_json)


@app.command()
def down(as_json: JsonFlag = False) -> None:
    """End what `up` started, and nothing else."""
    print_fields(head.down(), as_json)


@app.command()
def status(as_json: JsonFlag = False) -> None:
    """Say whether the head node is running, and how to reach it."""
    print_fields(head.status(), as_json)


if __name__ == "__main__":
    run_app(app, "cluster")
