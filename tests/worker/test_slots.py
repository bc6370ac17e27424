from shunter.store.records import Claimed
from shunter.worker import slots as slots_module
from shunter.worker.slots import Slots


def claimed(seq, losses):
    return Claimed._make([None] * len(Claimed._fields))._replace(seq=seq, train="a", losses=losses, rank=seq)


def test_a_suspect_that_is_given_back_and_claimed_again_does_not_wait_anew(monkeypatch):
    now = 0
    monkeypatch.setattr(slots_module, "time", type("Clock", (), {"monotonic": lambda: now}))
    slots, suspect = Slots(4, 0, (), ()), claimed(2, losses=4)
    slots.add([claimed(1, losses=0)], may_start=True)
    assert slots.add([suspect], may_start=True) == []
    for now, started in ((30, []), (60, [suspect])):  # noqa: B007
        assert slots.give_back(everything=True) == [suspect]
        slots.held -= 1
        assert slots.add([suspect], may_start=True) == started
