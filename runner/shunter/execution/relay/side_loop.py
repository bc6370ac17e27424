import asyncio
import functools
import threading

import uvloop


@functools.cache
def side_loop() -> asyncio.AbstractEventLoop:
    """An event loop on a thread of its own, for talk that must go on while a train blocks the main one."""
    loop = uvloop.new_event_loop()
    threading.Thread(target=loop.run_forever, name="shunter-relay", daemon=True).start()
    return loop
