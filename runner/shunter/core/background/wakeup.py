import asyncio


class Wakeup:
    """An event that each wait clears, and whose wait ends by itself after a timeout."""

    def __init__(self) -> None:
        self._event = asyncio.Event()

    @property
    def pending(self) -> bool:
        return self._event.is_set()

    def set(self) -> None:
        self._event.set()

    async def wait(self, timeout: float) -> None:
        if not self._event.is_set() and timeout > 0:
            timer = asyncio.get_running_loop().call_later(timeout, self._event.set)
            try:
                await self._event.wait()
            finally:
                timer.cancel()
        self._event.clear()
