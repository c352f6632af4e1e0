"""python -m cluster up | down | status"""

from typing import Annotated, Any

import typer

from cluster.common.shell import JsonFlag, new_app, print_fields, run_app, show
from cluster.runtime import head

ENDED_JOBS_SHOWN = 10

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
    _print_status(head.up(cpus, port, dashboard_port, metrics_port), as_json)


@app.command()
def down(as_json: JsonFlag = False) -> None:
    """End what `up` started, and nothing else."""
    print_fields(head.down(), as_json)


@app.command()
def status(as_json: JsonFlag = False) -> None:
    """Say whether the head node is running and how to reach it, and list its jobs."""
    _print_status(head.status(), as_json)


def _print_status(result: dict[str, Any], as_json: bool) -> None:
    jobs = [] if as_json else result.pop("jobs", [])
    print_fields(result, as_json)
    live = [job for job in jobs if job["state"] in ("pending", "running")]
    ended = [job for job in jobs if job not in live]
    if jobs:
        show(f"\n{'job':<26}  {'state':<9}  {'started':<20}  {'seconds':>9}  command")
    for job in live + ended[:ENDED_JOBS_SHOWN]:
        show("{id:<26}  {state:<9}  {started:<20}  {seconds:>9,}  {command}".format(**job))
    if older := ended[ENDED_JOBS_SHOWN:]:
        show(f"--json lists {len(older):,} more.")


if __name__ == "__main__":
    run_app(app, "cluster")
