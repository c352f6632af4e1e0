"""Messages from workers to their driver."""

import asyncio
import uuid
from contextlib import suppress
from typing import Any

import ray


class RunProgress:
    """An actor. Ray's own Queue would show every empty wait in the dashboard as a failed task."""

    def __init__(self) -> None:
        self._messages: asyncio.Queue[Any] = asyncio.Queue()

    async def tell(self, message: Any) -> None:
        self._messages.put_nowait(message)

    async def listen(self, seconds: float) -> Any:
        with suppress(TimeoutError):
            return await asyncio.wait_for(self._messages.get(), seconds)
        return ""


class Mailbox:
    def __init__(self, name: str) -> None:
        here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
        name = f"progress of {name} ({uuid.uuid4().hex[:6]})"
        self._actor = (
            ray.remote(RunProgress).options(name=name, num_cpus=0, label_selector=here).remote()
        )

    def put(self, message: Any) -> None:
        ray.get(self._actor.tell.remote(message))

    def get(self, seconds: float) -> Any:
        """The next message or, after so many seconds, an empty line."""
        return ray.get(self._actor.listen.remote(seconds))

    def close(self) -> None:
        ray.kill(self._actor)
