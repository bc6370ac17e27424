import operator
import pickle
from datetime import timedelta

import pytest
from pydantic import BaseModel

from shunter import App, Debounce, NoInput, RetryAfter, Signal, Train
from shunter.errors import ConfigurationError


class Note(BaseModel):
    text: str


async def run(input: Note) -> None: ...


async def async_function(input):
    return "shop"


def registered(**options):
    app = App()
    app.train("notes", **options)(run)
    return app.trains["notes"]


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: Signal("two words", Note), "signal's name"),
        (lambda: Signal("noted", dict), "pydantic model"),
        (lambda: Signal("noted", Note, roles=[1]), "must be text"),
        (lambda: Signal("noted", Note, authorize=lambda principal: True), r"\(principal, job\)"),
        (lambda: Signal("noted", Note, authorize=lambda principal, job: (yield False)), r"\(principal, job\)"),
        (lambda: registered(signals=["noted"]), "signals: .*Signal"),
        (lambda: registered(signals=[Signal("noted"), Signal("noted", Note)]), "two signals named noted"),
        (lambda: registered(signals=[Signal("noted")], at_most_once=True), "at_most_once train cannot wait"),
        (lambda: registered(tenant="shop"), "plain function of the input"),
        (lambda: registered(tenant=async_function), "plain function of the input"),
        (lambda: registered(tenant=lambda: "shop"), "plain function of the input"),
        (lambda: registered(tenant_concurrency=0), "tenant_concurrency"),
        (lambda: registered(tenant_rate=10), "tenant_rate"),
        (lambda: registered(tenant_max_queued=True), "tenant_max_queued"),
        (lambda: registered(expires_in=0), "expires_in"),
        (lambda: registered(debounce=5), "debounce: .*Debounce"),
        (lambda: Debounce(key="text", wait=5), "plain function of the input"),
        (lambda: Debounce(wait=5, longest=4), "wait <= longest"),
        (lambda: Debounce(wait="5"), "seconds or a timedelta"),
        (lambda: Debounce(wait=float("nan")), "0 < wait"),
    ],
)
def test_a_declaration_that_cannot_work_is_refused_with_its_cause(declare, message):
    with pytest.raises(ConfigurationError, match=message):
        declare()


def test_durations_may_be_timedeltas_and_one_signal_or_role_needs_no_list():
    minute = timedelta(minutes=1)
    train = registered(
        signals=Signal("noted", roles="manager"),
        tenant=operator.attrgetter("text"),
        tenant_rate=(10, minute),
        expires_in=minute,
        debounce=Debounce(key=lambda input: input.text, wait=minute, longest=2 * minute),
    )
    policy = train.policy
    assert (policy.tenant_rate, policy.expires_in) == ((10, 60), 60)
    assert (policy.debounce.wait, policy.debounce.longest) == (60, 120)
    assert (train.signals["noted"].roles, train.signals["noted"].model) == ({"manager"}, NoInput)


def test_a_train_with_signals_must_be_queued_even_with_direct_run():
    assert registered(signals=[Signal("noted")], direct_run=True).must_be_queued


def test_a_class_may_use_an_everyday_name_but_not_set_an_option_as_an_attribute():
    class Own(Train[Note, None]):
        tenant, signals, debounce, expires_in = "acme", ("SIGTERM",), 0.2, 3600

        async def run(self, input): ...

    App().train("own")(Own)
    for option, value in {"signals": [Signal("noted")], "debounce": Debounce(wait=1), "tenant_concurrency": 2}.items():
        with pytest.raises(ConfigurationError, match=f"pass {option}= to app.train"):
            App().train("mistaken")(type("Mistaken", (Own,), {option: value}))


@pytest.mark.parametrize(("given", "delay"), [(30, 30), (" 30 ", 30), (timedelta(minutes=1), 60), (-2, 0)])
def test_retry_after_takes_seconds_a_header_or_a_timedelta(given, delay):
    assert pickle.loads(pickle.dumps(RetryAfter(given))).delay == delay


@pytest.mark.parametrize("given", [None, "soon", float("nan"), float("inf")])
def test_retry_after_refuses_what_is_no_delay(given):
    with pytest.raises(ValueError, match="number of seconds"):
        RetryAfter(given)
