"""Random moves on a real store, each checked against a few lines that state the rules."""

import random
from dataclasses import dataclass
from uuid import UUID

import pytest
from sqlalchemy import update

from shunter.store.records import RETURNS, Action, Stage
from shunter.store.tables import queue

TRAINS = ["a", "b", "c", "d", "limited", "holding"]
LIMIT = 2
ENDINGS = [Action.SUCCEEDED] * 4 + [Action.FAILED, Action.RETRIED, Action.RELEASED, Action.UNCLAIMED]


@dataclass
class Job:
    seq: int
    id: UUID
    train: str
    priority: int
    subject: str | None
    state: str  # staged, future, due, running or held
    started: int = 0  # its claims, less those that were given back
    cancel_requested: bool = False


class Model:
    def __init__(self):
        self.jobs = {}
        self.paused = set()

    def in_state(self, *states):
        return [job for job in self.jobs.values() if job.state in states]

    def startable(self, known):
        """For each train, in the order in which they must start."""
        due = sorted(self.in_state("due"), key=lambda job: (-job.priority, job.seq))
        heads = {job.subject: job for job in reversed(due)} | {j.subject: j for j in self.jobs.values() if j.started}
        free = [job for job in due if job.train not in self.paused and (not job.subject or heads[job.subject] is job)]
        room = LIMIT - sum(job.train == "limited" for job in self.in_state("running"))
        return {t: [job for job in free if job.train == t][: room if t == "limited" else None] for t in known}

    def check_claim(self, claimed, slots, known):
        startable = self.startable(known)
        assert len(claimed) == min(slots, sum(map(len, startable.values())))
        shares = {train: [job for job in claimed if job.train == train] for train in known}
        for train, share in shares.items():
            assert share == startable[train][: len(share)]
            for left in startable[train][len(share) :][:1]:
                assert all(job.priority >= left.priority for job in claimed)
                for other in shares.values():  # no train got two more than one that had work left
                    assert sum(job.priority == left.priority for job in other) <= len(share) + 1


@pytest.mark.parametrize("seed", range(4))
async def test_the_store_does_what_the_model_does(bench, seed):
    await bench.declare(*TRAINS)
    await bench.declare("limited", concurrency=LIMIT)
    await bench.declare("holding", holds=True)
    dice, model, running = random.Random(seed), Model(), {}

    def some(jobs):
        return dice.sample(jobs, min(len(jobs), dice.randint(1, 4)))

    async def enqueue():
        kinds = dice.choices(["due", "future", "staged"], [6, 1, 1], k=dice.randint(1, 6))
        new = [
            bench.job(
                dice.choice(TRAINS),
                priority=dice.choice([0, 0, 1, 31]),
                subject_key=dice.choice([None, "s", "t", "u", "v"]),
                delay=1000 * (kind == "future"),
                stage=Stage.STAGED if kind == "staged" else Stage.READY,
            )
            for kind in kinds
        ]
        for seq, job, kind in zip(await bench.add_all(new), new, kinds, strict=True):
            model.jobs[seq] = Job(seq, job.id, job.train, job.priority, job.subject_key, kind)

    async def finish_and_claim(slots=None, known=None, action=None):
        verdicts = []
        for job in some(model.in_state("running")):
            ending = action or dice.choice(ENDINGS)
            verdicts.append(bench.verdict(running.pop(job.seq), ending, due_in=1000.0 * (ending == Action.RETRIED)))
            if ending in RETURNS and not job.cancel_requested:
                job.state = "future" if ending == Action.RETRIED else "due"
                job.started -= ending == Action.UNCLAIMED
            elif ending == Action.FAILED and job.train == "holding" and job.subject:
                job.state = "held"
            else:
                del model.jobs[job.seq]
        slots, known = slots or dice.randint(1, 5), known or dice.sample(TRAINS, 5)
        result = await bench.exchange(verdicts, slots, trains=known)
        assert not result.stale
        model.check_claim(started := [model.jobs[job.seq] for job in result.claimed], slots, known)
        for job, claimed in zip(started, result.claimed, strict=True):
            job.state, job.started, running[job.seq] = "running", job.started + 1, claimed

    async def cancel():
        chosen = some(model.in_state("staged", "future", "due", "running"))
        await bench.store.lifecycle.cancel([job.seq for job in chosen])
        for job in chosen:
            job.cancel_requested = True
            if job.state != "running":
                del model.jobs[job.seq]

    async def let_time_pass():
        for job in some(model.in_state("future")):
            await bench.database.write(update(queue).where(queue.c.seq == job.seq).values(due_at=0))
            job.state = "due"

    async def confirm():
        for job in some(model.in_state("staged")):
            assert await bench.store.job_writer.confirm(job.seq, job.id)
            job.state = "due"

    async def acknowledge():
        for job in some(model.in_state("held")):
            await bench.store.lifecycle.acknowledge([model.jobs.pop(job.seq).seq])

    async def pause_or_resume():
        model.paused ^= {train := dice.choice(TRAINS[:2])}
        await bench.store.trains.set_paused(train, train in model.paused)

    moves = {
        enqueue: 4,
        finish_and_claim: 8,
        cancel: 1,
        let_time_pass: 2,
        confirm: 1,
        acknowledge: 1,
        pause_or_resume: 1,
    }
    for move in dice.choices(list(moves), moves.values(), k=250):
        await move()

    for train in model.paused.copy():
        model.paused.remove(train)
        await bench.store.trains.set_paused(train, False)
    while model.jobs:  # nothing is stranded
        for move in (let_time_pass, confirm, acknowledge):
            await move()
        await finish_and_claim(10, TRAINS, Action.SUCCEEDED)
    assert await bench.database.read(queue.select()) == []
