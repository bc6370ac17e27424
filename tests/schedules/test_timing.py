import random
from datetime import datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

from shunter.schedules.timing import Cron, Every

BERLIN = ZoneInfo("Europe/Berlin")
YEAR = (datetime(2030, 1, 1, tzinfo=BERLIN).timestamp() - 1, datetime(2031, 1, 1, tzinfo=BERLIN).timestamp() - 1)


def ticks(timing, start, end):
    found = []
    while (start := timing.next_after(start)) <= end:
        found.append(start)
    return found


@pytest.mark.parametrize("text", ["30 2 * * *", "0 2 * * *", "0 3 * * *", "@daily"])
def test_a_time_of_day_comes_once_on_every_day_of_a_year(text):
    days = [datetime.fromtimestamp(tick, BERLIN).date() for tick in ticks(Cron(text, BERLIN), *YEAR)]
    assert days == [datetime(2030, 1, 1, tzinfo=BERLIN).date() + timedelta(days=n) for n in range(365)]


@pytest.mark.parametrize("day", [(3, 31), (10, 27)])
def test_a_frequent_tick_keeps_its_pace_across_a_clock_change(day):
    start = datetime(2030, *day, tzinfo=BERLIN).timestamp()
    assert ticks(Cron("*/15 * * * *", BERLIN), start, start + 6 * 3600) == [start + 900 * n for n in range(1, 25)]


def test_a_restart_in_the_repeated_hour_does_not_repeat_the_tick():
    restart = datetime(2030, 10, 27, 2, 10, fold=1, tzinfo=BERLIN).timestamp()
    assert Cron("30 2 * * *", BERLIN).next_after(restart) == datetime(2030, 10, 28, 2, 30, tzinfo=BERLIN).timestamp()


def test_the_latest_of_many_missed_ticks_stays_on_the_grid():
    assert Every(10).latest(100, 175) == 170
    assert Cron("0 * * * *", BERLIN).latest(YEAR[0], YEAR[0] + 5.5 * 3600) == YEAR[0] + 1 + 5 * 3600


@pytest.mark.parametrize(("day", "hour", "minute"), [((3, 28), 3, 0), ((10, 31), 2, 30)])
def test_six_fields_tick_once_on_the_day_of_a_clock_change(day, hour, minute):
    start = datetime(2027, *day, tzinfo=BERLIN).timestamp()
    expected = datetime(2027, *day, hour, minute, tzinfo=BERLIN).timestamp()
    assert ticks(Cron("0 30 2 * * *", BERLIN), start, start + 22 * 3600) == [expected]


@pytest.mark.parametrize(
    "name", ["Europe/Berlin", "America/New_York", "America/Havana", "Australia/Lord_Howe", "Antarctica/Troll", "UTC"]
)
def test_any_time_of_day_ticks_once_a_day_in_any_zone_wherever_the_search_starts(name):
    zone, dice = ZoneInfo(name), random.Random(name)
    noons = [datetime(2027, 1, 1, 12, tzinfo=zone) + timedelta(days=n) for n in range(365)]
    changes = [before for before, after in pairwise(noons) if before.utcoffset() != after.utcoffset()]
    for noon in changes or noons[:1]:
        start, end = noon.timestamp(), (noon + timedelta(days=1)).timestamp()
        for _ in range(60):
            cron = Cron(f"{dice.randrange(60)} {dice.randrange(60)} {dice.choice([23, 0, 1, 2, 3])} * * *", zone)
            [tick] = ticks(cron, start, end)
            assert cron.next_after(tick - dice.uniform(0.1, 7200)) == tick
            assert cron.next_after(tick + dice.uniform(0, 7200)) > end


@pytest.mark.parametrize(
    ("wrapping", "spelled_out"),
    [
        ("0 9 * * SAT-SUN", "0 9 * * 0,6"),
        ("0 9 * * fri-mon,wed", "0 9 * * 5,6,0,1,3"),
        ("0 9 * * 7-2", "0 9 * * 0,1,2"),
        ("0 9 * * FRI-TUE/2", "0 9 * * 5,0,2"),
        ("0 22-2 1 * *", "0 22,23,0,1,2 1 * *"),
        ("50-10/10 9 1 * *", "50,0,10 9 1 * *"),
        ("0 9 30-2 NOV-FEB *", "0 9 30,31,1,2 11,12,1,2 *"),
    ],
)
def test_a_range_may_wrap_round_the_end_of_its_field(wrapping, spelled_out):
    assert ticks(Cron(wrapping, BERLIN), *YEAR) == ticks(Cron(spelled_out, BERLIN), *YEAR) != []
