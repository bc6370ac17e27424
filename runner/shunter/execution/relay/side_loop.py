import asyncio
import functools
import os
import threading

import uvloop


@functools.cache
def side_loop() -> asyncio.AbstractEventLoop:
    """An event loop on a thread of its own, for messages that must flow while a train blocks the main one."""
    loop = uvloop.new_event_loop()
    threading.Thread(target=loop.run_forever, name="shunter-relay", daemon=True).start()
    return loop


os.register_at_fork(after_in_child=side_loop.cache_clear)  # a forked child does not have the thread
