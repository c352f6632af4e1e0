"""The default forecaster's training and ranking here and at another commit, on one and two threads.

Each side runs its own loop and DeepSpeed engine without Ray, in its own workers' environment. The
sides take turns, and the table has the medians. Settings apply to this side only.

python -m benchmarks.against_release COMMIT [DATA [key.path=value ...]]
"""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.support.bare import ROUNDS, stored

HERE = Path(__file__).parent.parent
THREADS = (1, 2)
# A checkout that has no script of its own, such as release 0.2.0, runs this version of it.
EARLIEST_SCRIPT = "3fd658f:benchmarks/timed_stage.py"


def last_json(checkout: Path, *arguments: str, **variables: str) -> dict:
    environment = {**os.environ, "PYTHONPATH": str(checkout), "LOCAL_RANK": "0", **variables}
    command = [sys.executable, "-P", *arguments]
    return json.loads(subprocess.check_output(command, env=environment).splitlines()[-1])


def speeds(checkout: Path, url: str, threads: int, changes: tuple[str, ...]) -> dict[str, float]:
    (memory,) = checkout.glob("cluster/**/memory.py")
    variables = runpy.run_path(str(memory))["CPU_ENVIRONMENT"]
    script = checkout / "benchmarks/timed_stage.py"
    if not script.exists():
        script.write_bytes(subprocess.check_output(["git", "show", EARLIEST_SCRIPT], cwd=HERE))
    return last_json(checkout, str(script), url, str(threads), *changes, **variables)


def main(scratch: Path, commit: str, data: str = "ICEWS14", *changes: str) -> None:
    url = stored(data, "events", str(scratch)).folder.url
    archive = subprocess.check_output(["git", "archive", "--prefix=other/", commit], cwd=HERE)
    subprocess.run(["tar", "-x"], input=archive, cwd=scratch, check=True)
    sides = {commit: (scratch / "other", ()), "this checkout": (HERE, changes)}
    found: dict[tuple[str, int], list[dict[str, float]]] = {}
    for _ in range(ROUNDS):
        for threads in THREADS:
            for name, (checkout, own) in sides.items():
                found.setdefault((name, threads), []).append(speeds(checkout, url, threads, own))

    def cell(name: str, threads: int, work: str) -> str:
        own, other, alone = (
            [one[work] for one in found[side]]
            for side in ((name, threads), (commit, threads), (name, 1))
        )
        return (
            f"{median(own):,.0f} ({min(own):,.0f}–{max(own):,.0f}) "
            f"| {median(own) / median(other):.2f} | {median(own) / median(alone):.2f}"
        )

    ratios = f"÷ {commit} | ÷ one thread"
    print(f"| | Threads | Training, queries/s | {ratios} | Ranking | {ratios} | Warming up, s |")
    for (name, threads), rounds in found.items():
        cells = " | ".join(cell(name, threads, work) for work in ("training", "ranking"))
        print(f"| {name} | {threads} | {cells} | {max(one['warming'] for one in rounds):.0f} |")


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        main(Path(temporary), *sys.argv[1:])
