import asyncio
from contextlib import suppress

from prometheus_client.parser import text_string_to_metric_families

from shunter import Refused, ShunterError
from tests.support.hooks import Gate, forever, hook_of, train


def samples(text, name, *labels):
    return {
        tuple(sample.labels[label] for label in labels): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if sample.name == name
    }


async def test_every_outcome_of_a_hook_is_timed(make_app):
    patient, short_lock_wait, gate = make_app(), make_app(max_queue_hook_duration=0.05), Gate()

    async def hook(input, ctx):
        if input.text == "cancelled":
            await gate(input, ctx)
        elif input.text != "ok":
            raise Refused("No.") if input.text == "refused" else ValueError

    train(patient, "hooked", hook=hook)
    train(patient, "deferring", hook=hook, defer=True)
    train(patient, "nested", hook=hook)
    train(patient, "outer", hook=lambda input, ctx: ctx.enqueue("nested", input))
    train(short_lock_wait, "hanging", hook=forever)
    name, outcomes = "shunter_queue_hook_duration_seconds", ("ok", "refused", "failed", "cancelled")

    async with patient.running(worker=False):
        for count, target in enumerate(("hooked", "deferring", "outer"), 1):
            enqueues = [asyncio.create_task(patient.enqueue(target, {"text": outcome})) for outcome in outcomes]
            await gate.reached(count)
            enqueues[-1].cancel()
            await asyncio.gather(*enqueues, return_exceptions=True)
        counts = samples(patient.runtime.metrics.render().decode(), f"{name}_count", "train", "outcome")
    assert counts == {(t, outcome): 1 for t in ("hooked", "deferring", "nested", "outer") for outcome in outcomes}

    async with short_lock_wait.running(worker=False):
        with suppress(ShunterError):
            await short_lock_wait.enqueue("hanging")
        sums = samples(short_lock_wait.runtime.metrics.render().decode(), f"{name}_sum", "train", "outcome")
    assert sums.keys() == {("hanging", "timeout")} and sums["hanging", "timeout"] >= 0.05


async def test_every_refusal_is_counted_once_under_its_code(make_app, served):
    app = make_app(max_input_json_bytes=100)
    train(app, "guarded", roles={"crm"})
    train(app, "keyed", keyed=True)
    train(app, "outer", hook=lambda input, ctx: ctx.enqueue("guarded"))

    @hook_of(app, "refusing")
    async def _(input, ctx):
        raise Refused("No.")

    async with served(app) as client:
        await client(None).post("/v1/trains/plain/enqueue")
        for route, body in [
            ("unknown/enqueue", {}),
            ("plain/enqueue", {"text": "x" * 100}),
            ("plain/enqueue?priority=32", {}),
            ("plain/enqueue-batch", [{"input": {"text": 1}}, {"input": {}}, {"input": {"text": 2}}]),
            ("keyed/enqueue-batch", [{"input": {"subject": " "}}]),
            ("keyed/run", {}),
            ("refusing/enqueue", {}),
            ("refusing/enqueue-batch", [{}]),
            ("outer/enqueue", {}),
        ]:
            await client().post(f"/v1/trains/{route}", json=body)
        for call in (app.enqueue_many("refusing", [{}, {}]), app.prepare("guarded"), app.run("guarded")):
            with suppress(ShunterError):
                await call
        text = (await client("metrics").get("/metrics")).text

    assert {labels: n for labels, n in samples(text, "shunter_refusals_total", "train", "reason").items() if n} == {
        ("plain", "unauthenticated"): 1,
        ("", "train_not_found"): 1,
        ("plain", "input_too_large"): 1,
        ("plain", "invalid_request"): 1,
        ("plain", "invalid_input"): 2,
        ("keyed", "invalid_subject_key"): 1,
        ("keyed", "must_be_queued"): 1,
        ("refusing", "enqueue_refused"): 4,
        ("outer", "hook_failed"): 1,
        ("guarded", "forbidden"): 3,
    }
