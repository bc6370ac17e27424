"""A suspension is no failure in metrics or traces."""

from opentelemetry.trace import StatusCode

from shunter import App, RunContext
from shunter.testing import sandbox


async def test_a_flow_is_one_attempt_in_metrics_and_one_trace_with_a_span_for_each_replay(spans):
    app = App()

    @app.train("naps")
    async def naps(ctx: RunContext) -> None:
        await ctx.junction("first", int)
        await ctx.sleep(60, name="nap")

    async with sandbox(app, tracing=True) as queue:
        await app.enqueue("naps")
        await queue.drain()
        metrics = (await app.runtime.scrape()).decode()
    first, second = (span.attributes for span in spans() if span.name == "run naps")
    assert (first["shunter.outcome"], first["shunter.wait.name"], second["shunter.resumed"]) == (
        "suspended",
        "nap",
        True,
    )
    assert [span.name for span in spans()].count("junction first") == 1
    assert len({span.context.trace_id for span in spans()}) == 1
    assert StatusCode.ERROR not in {span.status.status_code for span in spans()}
    assert 'shunter_job_duration_seconds_count{train="naps"} 1' in metrics
