from decimal import Decimal

from shunter import State
from shunter.demo import app
from shunter.testing import sandbox


async def test_bookings_run_in_order_and_an_overdraft_is_refused(database_url):
    async with sandbox(app, database_url=database_url) as queue:
        for amount in ("10.00", "-25.00", "-4.50"):
            await app.enqueue("accounts.book", {"account": "savings", "amount": amount})
        await queue.drain()
        first, overdraft, last = await queue.jobs()
    assert (first.output.balance, last.output.balance) == (Decimal("10.00"), Decimal("5.50"))
    assert (overdraft.state, overdraft.error.message) == (State.FAILED, "The account would be overdrawn.")


async def test_a_jammed_report_resumes_after_its_last_page(database_url):
    async with sandbox(app, database_url=database_url) as queue:
        accepted = await app.enqueue("reports.print", {"pages": 2, "jam_on_page": 2})
        await queue.drain()
        job = await app.job(accepted.id)
    assert (job.output, job.progress.done) == ("Printed 2 pages.", 2)
    assert [(step.attempt, step.occurrence, step.state) for step in job.junctions] == [
        (1, 1, "succeeded"),
        (1, 2, "failed"),
        (2, 2, "succeeded"),
    ]


async def test_an_order_is_packed_for_its_shop_only_once_it_is_approved(database_url):
    async with sandbox(app, database_url=database_url) as queue:
        approved, turned_down, _ = await app.enqueue_many(
            "orders.fulfil", [{"shop": shop, "items": ["teapot", "kettle"]} for shop in ("south", "north", "north")]
        )
        await queue.drain(due_only=True)
        assert [(tenant.name, tenant.depth) for tenant in (await app.list_tenants()).items] == [
            ("north", 2),
            ("south", 1),
        ]
        await app.signal(approved, "decided")
        await app.signal(turned_down, "decided", {"approved": False})
        await queue.drain()
        packed, *refused = await queue.jobs("orders.fulfil")
        assert [parcel.tenant for parcel in await queue.jobs("parcels.pack")] == ["south", "south"]
    assert packed.output == ["teapot, packed in the south", "kettle, packed in the south"]
    assert [job.error.message for job in refused] == [
        "The order was turned down.",
        "Nobody decided on the order in time.",
    ]


def test_a_served_demo_takes_a_job_to_its_output_and_stops_cleanly(start, database_url):
    server = start("serve", "shunter.demo:app", database_url=database_url).ready()
    alice = server.client()
    accepted = alice.post("/v1/trains/passwords.hash/enqueue", json={"password": "hunter2", "salt": "12345678"})
    job = alice.get(accepted.headers["location"], params={"wait": 30}).json()
    assert (job["state"], job["input"]["password"], len(job["output"])) == ("succeeded", "**********", 128)
    assert alice.post("/v1/trains/words.count/run", json={"TEXT": "a b a"}).json()["output"]["words"] == 3
    assert [listed["train"] for listed in alice.get("/v1/jobs").json()["items"]] == ["words.count", "passwords.hash"]
    assert len(alice.get("/v1/trains").json()["items"]) == 6
    assert 'shunter_queue_depth{state="ready",train="words.count"} 0.0' in server.metrics()
    assert server.terminate() == 0
