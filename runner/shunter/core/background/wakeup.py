import asyncio


class Wakeup:
    """An event that each wait clears, and whose wait ends by itself after a timeout."""

    def __init__(self) -> None:
        self.pending = False  # an attribute, because it is read for every job that ends
        self._event = asyncio.Event()

    def set(self) -> None:
        self.pending = True
        self._event.set()

    async def wait(self, timeout: float) -> None:
        if not self.pending and timeout > 0:
            timer = asyncio.get_running_loop().call_later(timeout, self._event.set)
            try:
                await self._event.wait()
            finally:
                timer.cancel()
        self.pending = False
        self._event.clear()
