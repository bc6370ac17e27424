from opentelemetry import trace
from pydantic import BaseModel

from shunter import App, Refused, Train

tracer = trace.get_tracer(__name__)


class Note(BaseModel):
    text: str = ""
    fail_in: str = ""


def own_span():
    tracer.start_span("own").end()


def fail(text):
    raise ValueError(text)


def add_trains(app):
    @app.train("leaf")
    async def leaf():
        pass

    @app.train("order")
    class Order(Train[Note, None]):
        async def on_queue(self, input, ctx):
            await ctx.enqueue("leaf")

        async def run(self, input, ctx):
            async def outer():
                await ctx.junction("inner", own_span)
                await ctx.enqueue("leaf")

            await ctx.junction("outer", outer)

        async def on_end(self, input, job, ctx):
            pass

    @app.train("threaded")
    def threaded(ctx):
        def step():
            own_span()
            ctx.enqueue("leaf")

        ctx.junction("step", step)

    @app.train("flaky", retries=1)
    async def flaky(ctx):
        await ctx.junction("kept", int)
        await ctx.junction("shaky", lambda: ctx.attempt > 1 or fail("Not yet."))

    @app.train("telltale")
    class Telltale(Train[Note, None]):
        def queue_subject_key(self, input):
            return input.text

        async def on_queue(self, input, ctx):
            if input.fail_in == "hook":
                raise RuntimeError(input.text)

        async def run(self, input, ctx):
            try:
                await ctx.junction("tell", fail, input.text)
            except ValueError as error:
                raise Refused(input.text) from error

    return app


app = add_trains(App())


@app.train("pooled", executor="process")
def pooled(ctx):
    ctx.junction("step", int)
    ctx.enqueue("leaf")
