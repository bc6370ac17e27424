import pytest
from pydantic import BaseModel

from shunter import App, Settings
from shunter.errors import ConfigurationError


class Day(BaseModel):
    day: int


@pytest.mark.parametrize(
    ("declarations", "message"),
    [
        ([("a", "report", {"cron": "61 * * * *"})], "not cron text"),
        ([("a", "report", {"cron": "0 0 30 2 *"})], "not cron text|never comes"),
        ([("a", "report", {"cron": "0 3 * * *", "tz": "Mars/Olympus"})], "not a time zone"),
        ([("a", "report", {"cron": "*/90 * * * *"})], r"every=timedelta\(minutes=90\)"),
        ([("a", "report", {"cron": "0 0-23/36 * * *"})], r"every=timedelta\(hours=36\)"),
        ([("a", "report", {"cron": "*/61 * * * * *"})], r"every=timedelta\(seconds=61\)"),
        ([("a", "report", {"cron": "0 0 * * */14"})], r"every=timedelta\(days=14\)"),
        ([("a", "report", {"cron": "0 0 * * SAT-XYZ"})], "not cron text"),
        ([("a", "report", {"cron": "* * *"})], "five fields"),
        ([("a", "report", {"every": 0})], "every is"),
        ([("a", "report", {})], "exactly one"),
        ([("a", "report", {"every": 5, "cron": "@daily"})], "exactly one"),
        ([("a", "report", {"every": 5, "dormant": True})], "dormant needs after"),
        ([("a", "report", {"every": 5, "input": {"day": "soon"}})], "input does not fit report: day"),
        ([("a", "missing", {"every": 5})], "no train 'missing'"),
        ([("a", "report", {"after": "nobody"})], "no schedule 'nobody'"),
        ([("a", "report", {"after": "b"}), ("b", "report", {"after": "a"})], "cycle: a after b after a"),
        ([("a", "report", {"every": 5}), ("a", "report", {"every": 5})], "two schedules"),
    ],
)
async def test_a_schedule_that_cannot_work_stops_start_up(sqlite_url, declarations, message):
    app = App(Settings(database_url=sqlite_url))

    @app.train("report")
    async def report(input: Day) -> None: ...

    with pytest.raises(ConfigurationError, match=message):
        for name, train, options in declarations:
            app.schedule(name, train, **{"input": {"day": 1}, **options})
        async with app.running():
            pass
