"""Trains that must not overlap, and whose first attempt cannot be stopped."""

import ctypes
import time

from pydantic import BaseModel

from shunter import App, SyncRunContext, Train


class Stubborn(BaseModel):
    holds_the_gil: bool


def register(app, on_second_attempt=None):
    def run(input: Stubborn, ctx: SyncRunContext) -> bool:
        if ctx.attempt > 1:
            return on_second_attempt()
        print("The first attempt runs.", flush=True)
        (ctypes.PyDLL(None).sleep if input.holds_the_gil else time.sleep)(60)
        return False

    @app.train("keyed")
    class Keyed(Train):
        def queue_subject_key(self, input):
            return "s"

        def run(self, input: Stubborn, ctx: SyncRunContext) -> bool:
            return run(input, ctx)

    app.train("limited", concurrency=1)(run)
    return app


app = register(App())
