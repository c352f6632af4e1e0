"""Forecasts that arrive at the same time, answered in one pass through the model."""

import asyncio

from trainers.serve.questions import Forecast
from trainers.serve.replies import Ask, Reply

LARGEST_BATCH = 128


class Batcher:
    """One batch is under way at a time, and what arrives meanwhile forms the next.

    So a lone request waits for nothing, and batches grow with the load.
    """

    def __init__(self, ask: Ask) -> None:
        self._ask = ask
        self._waiting: list[tuple[Forecast, asyncio.Future[Reply]]] = []
        self._sender: asyncio.Task[None] | None = None

    async def answer(self, question: Forecast) -> Reply:
        future: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        self._waiting.append((question, future))
        if self._sender is None or self._sender.done():
            self._sender = asyncio.create_task(self._send_all())
        # A request that is cancelled must leave its future open for the batch to fill.
        return await asyncio.shield(future)

    async def _send_all(self) -> None:
        while batch := self._waiting[:LARGEST_BATCH]:
            del self._waiting[:LARGEST_BATCH]
            try:
                replies = await self._ask([question for question, _ in batch])
            except Exception as error:
                for _, future in batch:
                    future.set_exception(error)
            else:
                for (_, future), reply in zip(batch, replies, strict=True):
                    future.set_result(reply)
