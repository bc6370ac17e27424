from datetime import datetime, timedelta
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
