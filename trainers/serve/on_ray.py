"""The model as a Ray Serve deployment, and the two ways that requests reach it."""

import asyncio
import gc
import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from http import HTTPStatus
from io import StringIO
from typing import TYPE_CHECKING

from fastapi import FastAPI

from cluster.common.errors import InputError, RunError
from cluster.common.shell import say
from cluster.runtime.connection import ray_cluster
from cluster.runtime.sizing import require_shared
from trainers.serve.questions import Question
from trainers.serve.replies import Ask, Reply
from trainers.serve.source import Source
from trainers.serve.tokens import TOKEN_VARIABLE, read_token
from trainers.serve.web.app import MOST_WAITING, create_app

if TYPE_CHECKING:
    from ray.serve import Application
    from ray.serve.handle import DeploymentHandle

ANSWER_SECONDS = 120
QUIET = {"enable_access_log": False, "log_level": "WARNING"}
REPLICA_ENVIRONMENT = {
    # Or each thread's arena keeps the pages of the versions that it has loaded.
    "MALLOC_ARENA_MAX": "2",
    # Ray would freeze the first version with everything else, and it could never be collected.
    "RAY_SERVE_FREEZE_GC_ON_STARTUP": "0",
    # The service has threads of its own, so another event loop would only add a hand-over.
    "RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD": "0",
}
SWITCH_SECONDS = 0.0002


class Model:
    """A replica that holds the run's newest version."""

    def __init__(self, source: Source) -> None:
        from trainers.serve.answering.service import Service

        # The collection after each swap then skips torch's and Ray's many objects.
        gc.freeze()
        # A forecast gives up the interpreter at each of its torch calls. While a version loads in
        # another thread, it would wait Python's usual 5 ms each time to get it back.
        sys.setswitchinterval(SWITCH_SECONDS)
        self._service = Service(source)

    async def ask(self, questions: Sequence[Question]) -> list[Reply]:
        return await self._service.ask(questions)


class Web:
    """A replica that runs the web application behind Ray Serve's proxy."""

    def __init__(self, model: "DeploymentHandle") -> None:
        self._model = model

    def __serve_build_asgi_app__(self) -> FastAPI:
        # It is read on the node: as an argument, it would be kept in the cluster's metadata.
        if (token := read_token()) is None:
            raise InputError(f"Set {TOKEN_VARIABLE} on the cluster's nodes.")
        return create_app(_asking(self._model), token)


@contextmanager
def deployed_model(source: Source, name: str) -> Iterator[Ask]:
    """Deploy the model without a route, for the length of the block.

    The caller listens by itself. Ray Serve's proxy has one address for a whole cluster, and would
    cost several calls between processes for each request.
    """
    with ExitStack() as until_disconnected, ray_cluster():
        from ray import serve

        require_shared(source.folders)
        logging.getLogger("ray.serve").setLevel(logging.ERROR)
        say("Loading the model.")
        try:
            serve.start(proxy_location="Disabled", logging_config=QUIET)
            try:
                handle = serve.run(_model(source), name=name, route_prefix=None)
            except RuntimeError as error:
                cause = str(error).strip().splitlines()[-1]
                raise RunError(f"Ray Serve could not load the model: {cause}") from error
            yield _asking(handle)
        finally:
            # Ray would print the orderly end of Serve's controller as failed tasks.
            until_disconnected.enter_context(redirect_stdout(StringIO()))
            if serve.status().applications.keys() <= {name}:
                serve.shutdown()
            else:
                serve.delete(name)


def behind_proxy(source: Source) -> "Application":
    from ray import serve

    web = serve.deployment(
        serve.ingress()(Web),
        ray_actor_options={"num_cpus": 0},
        max_ongoing_requests=MOST_WAITING,
        logging_config=QUIET,
    )
    return web.bind(_model(source))


def _model(source: Source) -> "Application":
    from ray import serve

    model = serve.deployment(
        Model,
        # A training or an update takes all of a node's CPUs, and would wait for this one for ever.
        ray_actor_options={"num_cpus": 0, "runtime_env": {"env_vars": REPLICA_ENVIRONMENT}},
        max_ongoing_requests=MOST_WAITING,
        max_constructor_retry_count=2,
        graceful_shutdown_wait_loop_s=0.1,
        logging_config=QUIET,
    )
    return model.bind(source)


def _asking(model: "DeploymentHandle") -> Ask:
    from ray.exceptions import RayActorError
    from ray.serve.exceptions import RayServeException

    method = model.options(method_name="ask")

    async def ask(questions: Sequence[Question]) -> list[Reply]:
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                try:
                    return await method.remote(questions)
                except RayActorError:  # Ray Serve replaces the replica, and this waits for that.
                    return await method.remote(questions)
        except (TimeoutError, RayActorError, RayServeException):
            reply = Reply.error(HTTPStatus.SERVICE_UNAVAILABLE, "The model does not answer.")
            return [reply] * len(questions)

    return ask
