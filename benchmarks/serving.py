"""Forecasts over HTTP at a set rate, through a swap of models, each checked against the library.

python -m benchmarks.serving RUN [--rate 200] [--seconds 60]

It serves a copy of the run. Halfway, that gets a next version with other weights.
"""

import argparse
import asyncio
import json
import os
import shutil
import subprocess
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import aiohttp
import numpy as np
import psutil

from cluster.storage.folder import Folder
from trainers import diffutkg
from trainers.diffutkg.forecasting.forecaster import Forecaster
from trainers.runs.saved_model import add_tensors
from trainers.serve.tokens import TOKEN_VARIABLE

WARM_UP_REQUESTS = 200
SWAP_SECONDS = 5  # From the publishing of the next version.
CHECKED_ALONE = (
    100  # Of each version's answers, against `forecast`. All are against `forecast_many`.
)
TOLERANCE = 1e-5  # A batch of another size adds up the same 32-bit numbers in another order.
Question = dict[str, str]
Rows = list[dict[str, Any]]


class Outcome(NamedTuple):
    question: Question
    due: float
    """Latency counts from here, so that a client that falls behind hides nothing."""
    done: float
    status: int
    body: bytes


def main(run: str, rate: float, seconds: float) -> None:
    with TemporaryDirectory() as scratch:
        copy = Path(scratch, "run")
        shutil.copytree(run, copy, ignore=shutil.ignore_patterns("checkpoints"))
        old = diffutkg.load(copy)
        questions = latest_questions(old, WARM_UP_REQUESTS + round(rate * seconds))
        publish = next_version_of(old, copy)
        with server(copy) as (address, process):
            asyncio.run(load(address, questions[:WARM_UP_REQUESTS], rate / 2, lambda: None))
            before = cpu_seconds(process)
            outcomes, swapped = asyncio.run(
                load(address, questions[WARM_UP_REQUESTS:], rate, publish)
            )
            used = {
                name: after - before.get(name, 0) for name, after in cpu_seconds(process).items()
            }
        report_speed(outcomes, swapped, used)
        report_answers(outcomes, swapped, old, diffutkg.load(copy))


def latest_questions(model: Forecaster, count: int) -> list[Question]:
    """Those that the last events would have answered, half of them for the subject."""
    graph, chance = model.graph, np.random.default_rng(0)
    events = chance.choice(graph.store.events_of(graph.store.parts[-1])[-count:], count)
    return [
        {"relation": graph.relations[relation]}
        | ({"subject": graph.entities[subject]} if at % 2 else {"object": graph.entities[target]})
        for at, (subject, relation, target, _) in enumerate(events)
    ]


def next_version_of(model: Forecaster, run: Path) -> Callable[[], object]:
    """Write other weights, so that an answer shows its version, and return what publishes them."""
    folder = Folder.at(run) / "model"
    weights = model.weights | {"entities": 0.9 * model.weights["entities"]}
    manifest = model.saved.manifest.replace(weights_file=add_tensors(folder, "weights", weights))
    return lambda: replace(model.saved, manifest=manifest).republish(folder)


@contextmanager
def server(run: Path) -> Iterator[tuple[str, psutil.Process]]:
    command = [sys.executable, "-m", "trainers.serve", "--run", str(run), "--port", "0"]
    environment = os.environ | {"RAY_ADDRESS": "local", TOKEN_VARIABLE: ""}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            assert process.stdout
            if not (address := process.stdout.readline().strip()):
                sys.exit("The server has not started.")
            yield address, psutil.Process(process.pid)
        finally:
            process.terminate()
            process.communicate()


async def load(
    address: str, questions: list[Question], rate: float, halfway: Callable[[], object]
) -> tuple[list[Outcome], float]:
    """Send at random times, whether or not replies have come. Also return when `halfway` ended."""

    async def ask(question: Question, due: float) -> Outcome:
        try:
            async with session.get(f"{address}api/forecast", params=question) as response:
                status, body = response.status, await response.read()
        except (aiohttp.ClientError, TimeoutError):
            status, body = 0, b""
        return Outcome(question, due, time.monotonic(), status, body)

    async def swap() -> float:
        await asyncio.sleep(len(questions) / rate / 2)
        await asyncio.to_thread(halfway)
        return time.monotonic()

    offsets = np.sort(np.random.default_rng(0).uniform(0, len(questions) / rate, len(questions)))
    connector, timeout = aiohttp.TCPConnector(limit=500), aiohttp.ClientTimeout(30)
    async with aiohttp.ClientSession(connector=connector, timeout=timeout) as session:
        swapping, requests = asyncio.create_task(swap()), []
        for question, due in zip(questions, (time.monotonic() + offsets).tolist(), strict=True):
            await asyncio.sleep(due - time.monotonic())
            requests.append(asyncio.create_task(ask(question, due)))
        return await asyncio.gather(*requests), await swapping


def cpu_seconds(command: psutil.Process) -> dict[str, float]:
    used: dict[str, float] = defaultdict(float)
    used["this client"], used["the command"] = time.process_time(), sum(command.cpu_times()[:2])
    for child in command.children(recursive=True):
        name = "the model" if "ServeReplica" in " ".join(child.cmdline()) else "the rest of Ray"
        used[name] += sum(child.cpu_times()[:2])
    return used


def report_speed(outcomes: list[Outcome], swapped: float, used: dict[str, float]) -> None:
    length = max(one.done for one in outcomes) - outcomes[0].due
    failed = sum(one.status != 200 for one in outcomes)
    print(f"{len(outcomes):,} requests, {len(outcomes) / length:.1f} a second, {failed} failed")
    near_swap = [one for one in outcomes if 0 <= one.due - swapped < SWAP_SECONDS]
    for name, some in (("all", outcomes), (f"the {SWAP_SECONDS} s of the swap", near_swap)):
        p50, p99, most = np.percentile([1000 * (one.done - one.due) for one in some], [50, 99, 100])
        print(f"latency, {name}: median {p50:.0f} ms, p99 {p99:.0f} ms, most {most:.0f} ms")
    shares = (f"{name} {1000 * seconds / len(outcomes):.2f}" for name, seconds in used.items())
    print(f"CPU ms for a request: {', '.join(shares)}")


def report_answers(outcomes: list[Outcome], swapped: float, *models: Forecaster) -> None:
    replies = [(one, json.loads(one.body)) for one in outcomes if one.status == 200]
    for model in models:
        version = model.saved.version
        own = [(one, reply) for one, reply in replies if reply["about"]["model_version"] == version]
        if not own:
            sys.exit(f"Version {version} has given no answer.")
        expected = library_answers(model, [one.question for one, _ in own])
        pairs = [(reply["answers"], rows) for (_, reply), rows in zip(own, expected, strict=True)]
        for one, reply in own[:CHECKED_ALONE]:
            pairs.append((reply["answers"], model.forecast(**one.question).to_pylist()))  # type: ignore[arg-type]
        verdicts = Counter(verdict(*pair) for pair in pairs)
        print(
            f"version {version}: {len(own):,} answers, compared {len(pairs):,} times: "
            f"{verdicts['equal']:,} equal, {verdicts['tie']} equal but for the order of a tie, "
            f"{verdicts['different']} different; probabilities within "
            f"{max(difference(*pair) for pair in pairs):.1e}"
        )
    newest = models[-1].saved.version
    first = min(one.done for one, reply in replies if reply["about"]["model_version"] == newest)
    print(f"the new version answered {first - swapped:.1f} s after it was published")


def library_answers(model: Forecaster, questions: list[Question]) -> list[Rows]:
    answers: list[Rows] = [[] for _ in questions]
    for row in model.forecast_many(questions, evidence=3).to_pylist():
        answers[row["query"]].append(row)
    return answers


def difference(served: Rows, expected: Rows) -> float:
    return max(
        abs(ours[key] - theirs[key]) if ours and theirs else 1
        for ours, theirs in zip_longest(served, expected)
        for key in ("probability", "chance_new")
    )


def verdict(served: Rows, expected: Rows) -> str:
    if difference(served, expected) > TOLERANCE:
        return "different"
    by_entity = {row["entity"]: row for row in expected}
    for row in served:
        # One that the library does not list must tie with the last that it does.
        same = by_entity.get(row["entity"], expected[-1] | {"evidence": row["evidence"]})
        if difference([row], [same]) > TOLERANCE or row["evidence"] != same["evidence"]:
            return "different"
    return "equal" if [row["entity"] for row in served] == list(by_entity) else "tie"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", help="A forecaster's run folder on this machine.")
    parser.add_argument("--rate", type=float, default=200, help="Requests a second.")
    parser.add_argument("--seconds", type=float, default=60)
    main(**vars(parser.parse_args()))
