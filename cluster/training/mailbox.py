"""Messages from workers to their driver."""

import asyncio
import uuid
from contextlib import suppress
from typing import Any

import ray


class RunProgress:
    """The actor that queues a run's messages. Ray's dashboard shows its name and its methods.

    Ray's own Queue would show every wait that times out as a failed task.
    """

    def __init__(self) -> None:
        self._messages: asyncio.Queue[Any] = asyncio.Queue()

    async def tell(self, message: Any) -> None:
        self._messages.put_nowait(message)

    async def listen(self, seconds: float) -> Any:
        with suppress(TimeoutError):
            return await asyncio.wait_for(self._messages.get(), seconds)
        return ""


class Mailbox:
    """A queue on the driver's node. It can be sent to workers, which then put messages in it."""

    def __init__(self, name: str) -> None:
        this_node = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
        actor_name = f"progress of {name} ({uuid.uuid4().hex[:6]})"
        actor_class = ray.remote(RunProgress).options(
            name=actor_name, num_cpus=0, label_selector=this_node
        )
        self._actor = actor_class.remote()

    def put(self, message: Any) -> None:
        ray.get(self._actor.tell.remote(message))

    def get(self, seconds: float) -> Any:
        """Return the next message, or an empty string if none comes within `seconds`."""
        return ray.get(self._actor.listen.remote(seconds))

    def close(self) -> None:
        ray.kill(self._actor)
