"""What a later attempt recognises of an earlier one, wherever the train runs."""

import pytest

from tests.execution.conftest import children_of, ended, outcome, outcomes

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest.fixture
def app(shared_app):
    return shared_app


async def test_junctions_that_start_in_another_order_get_their_own_results(app, kind, folder):
    job = await outcome(app, f"{kind}.prices", folder.order())
    assert (job.output, sorted(folder.events)) == ([100, 200], ["1", "2"])


async def test_a_new_junction_may_start_before_the_kept_ones_beside_it(app, kind, folder):
    job = await outcome(app, f"{kind}.prices", folder.order(text="one more"))
    assert (job.output, sorted(folder.events)) == ([100, 200, 300], ["1", "2", "3"])


async def test_what_is_inside_a_junction_stays_with_it_when_the_order_changes(app, kind, folder):
    job = await outcome(app, f"{kind}.nests_junctions", folder.order())
    assert (job.output, folder.events) == ([2, 1], ["1", "2"])
    assert sorted(child.input["seat"] for child in await children_of(app, job)) == [1, 2]


async def test_a_name_that_is_used_once_keeps_its_result_whatever_its_arguments(app, kind, folder):
    job = await outcome(app, f"{kind}.fresh_tokens", folder.order(number=1, text="a"))
    assert (job.output, folder.events) == ([1], ["charged"])


@pytest.mark.parametrize("finished", [1, 2])
async def test_a_repeated_name_with_changed_arguments_fails_the_job_even_if_caught(app, kind, folder, finished):
    job = await outcome(app, f"{kind}.fresh_tokens", folder.order(number=finished, text="ab"))
    assert (outcomes(job), folder.events) == (["failed", "failed"], ["charged"] * finished)
    assert "The junction charge is used more than once" in job.error.message


async def test_children_are_recognised_by_train_input_and_occurrence(app, kind, folder):
    job = await outcome(app, f"{kind}.fans_out", folder.order())
    assert outcomes(job) == ["failed", "succeeded"]
    tickets = [child.input for child in await children_of(app, job)]
    tickets = [one.get("ticket") or one.get("tickets", [one])[0] for one in tickets]
    assert sorted(ticket["seat"] for ticket in tickets) == [1, 1, 1, 1, 2, 3, 4, 5, 6, 6, 7, 10, 20]
    assert [ticket["tags"] for ticket in tickets if ticket["seat"] == 3] == [["x", "y"]]
    assert len(set(folder.events[:9]) & set(folder.events[9:])) == 7


async def test_children_that_0_1_0_made_for_a_schedules_run_are_recognised(app, kind):
    job = await ended(app, await app.trigger(f"{kind}.upgraded"))
    assert (job.state, len(await children_of(app, job))) == ("succeeded", 4)
