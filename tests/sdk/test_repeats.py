"""A call that is made again, with its input built anew, and calls that give their durations as timedeltas."""

from datetime import timedelta

import pytest

from shunter_client import errors
from tests.sdk.trains import Cash, Payment


def payment(amount=1):
    return Payment.model_validate({"from": "Ada", "method": Cash(), "amount": amount})


@pytest.mark.parametrize("method", ["enqueue", "enqueue_many", "run", "run_now"])
def test_a_repeat_may_differ_in_its_generated_defaults_and_in_nothing_else(operator, tag, method):
    def send(input):
        if method != "enqueue_many":
            return getattr(operator, method)("payments.take", input, idempotency_key=tag)
        [result] = operator.enqueue_many("payments.take", [input], idempotency_key=tag)
        if isinstance(result, Exception):
            raise result
        return result

    first, again = send(original := payment()), send(payment())
    assert first == again if method == "run" else first.id == again.id
    assert (again if method == "run" else operator.wait(again).output)["paymentId"] == str(original.id)
    with pytest.raises(errors.IdempotencyConflict):
        send(payment(amount=2))


def test_every_duration_may_be_a_timedelta(connect):
    client = connect(timeout=timedelta(minutes=1))
    assert client.run("ping", timeout=timedelta(minutes=1)) == "pong"
    job = client.enqueue("ping", delay=timedelta(hours=1))
    with pytest.raises(errors.WaitTimeout, match=r"after 0\.05 s"):
        client.wait(job, timedelta(milliseconds=50))
