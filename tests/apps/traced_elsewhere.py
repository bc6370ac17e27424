"""One traced train, in a pool process and on a runner."""

import os

from opentelemetry import trace

from shunter import App, Remote

KEY = "the-runner-key-of-the-tests"
app = App()
tracer = trace.get_tracer(__name__)


@app.train("leaf")
async def leaf():
    pass


def run(ctx):
    def step():
        with tracer.start_as_current_span("in the junction"):
            ctx.enqueue("leaf")

    tracer.start_span("in the train").end()
    ctx.junction("step", step)


app.train("process", executor="process")(run)
app.train("remote", executor=Remote(os.environ.get("TEST_RUNNER_URL", "http://127.0.0.1:8000"), KEY))(
    lambda ctx: run(ctx)
)
