"""Random flows: making them, what a straight run of one gives, and a train's body that runs them."""

import asyncio
import itertools
from collections import Counter, defaultdict

from pydantic import BaseModel

from shunter import ChildFailed, Refused, RetryAfter, Signal

TRAIN = "program"
_MOMENT = 0.02
_ANYWHERE = ["junction"] * 3 + ["flaky junction", "sleep", "sleep", "silence", "crash", "retry after"]
_NESTING = ["call", "map", "enqueue", "failing call", "side by side"]
_IN_A_STRAIGHT_LINE = ["caught junction"]
_ONLY_AT_THE_TOP = ["signal", "signal", "impatient signal"]
_WAITS = ("sleep", "silence", "signal", "impatient signal", "call", "map", "failing call")


class Step(BaseModel):
    path: str  # no other step has it
    kind: str
    parts: list["Program"] = []  # its children, or its branches


class Program(BaseModel):
    path: str
    steps: list[Step]
    fails: bool = False  # for good, after its steps


class Numbered(BaseModel):
    number: int


class Declined(Exception):
    pass


numbered, never_sent = Signal("numbered", Numbered), Signal("never-sent", Numbered)


def random_program(dice, path, depth=0, *, is_branch=False, fails=False):
    kinds = _ANYWHERE + _NESTING * (depth < 2) + _IN_A_STRAIGHT_LINE * (not is_branch) + _ONLY_AT_THE_TOP * (depth == 0)
    steps = []
    for place in range(dice.randint(3, 7) if depth == 0 else dice.randint(0, 3)):
        step = Step(path=f"{path}.{place}", kind=dice.choice(kinds))
        count = dice.randint(0, 3) if step.kind in ("map", "side by side") else int(step.kind in _NESTING)
        for part in range(count):
            failing = step.kind == "failing call" or (step.kind == "map" and dice.random() < 0.2)
            as_branch = step.kind == "side by side"
            step.parts.append(
                random_program(dice, f"{step.path}/{part}", depth + 1, is_branch=as_branch, fails=failing)
            )
        steps.append(step)
    return Program(path=path, steps=steps, fails=fails)


def signals_of(program):
    return sum(step.kind in _ONLY_AT_THE_TOP for step in program.steps)


def children_of(program):
    """All the way down."""
    for step in program.steps:
        for part in step.parts:
            if step.kind != "side by side":
                yield part
            yield from children_of(part)


def straight_result(program):
    """The model: what the program gives if nothing ever interrupts it."""
    numbers = itertools.count()

    def result_of(step):
        if step.kind in _ONLY_AT_THE_TOP:
            return next(numbers)
        if step.kind in ("call", "failing call", "map", "side by side"):
            return [straight_result(part) for part in step.parts]
        return step.path

    return "failed" if program.fails else [result_of(step) for step in program.steps]


class Interpreter:
    """It is shared by all the replicas, and notes in `wrongs` what no replay may do."""

    def __init__(self):
        self.wrongs = []
        self.jobs = defaultdict(set)  # the ids that ran each program
        self.failures = Counter()  # how many of a job's attempts it has tried to fail
        self._given = {}
        self._kept = set()  # the junctions that must not be called again
        self._raised = set()

    async def run(self, program, ctx):
        self.jobs[program.path].add(ctx.job_id)
        results = await self._in_turn(program, ctx)
        if program.fails:
            raise Refused(program.path)
        return results

    async def _in_turn(self, program, ctx):
        results, caught = [], set()
        for step in program.steps:
            results.append(await getattr(self, f"_{step.kind.replace(' ', '_')}")(step, ctx))
            if step.kind == "caught junction":
                caught.add(step.path)
            elif step.kind in _WAITS and (step.kind != "map" or step.parts):
                self._kept |= caught
        return results

    def _same_on_every_replay(self, place, value):
        if self._given.setdefault(place, value) != value:
            self.wrongs.append(f"{place} gave {self._given[place]}, and on a replay {value}")

    def _raise_once(self, step, ctx, error):
        if step.path not in self._raised:
            self._raised.add(step.path)
            self.failures[ctx.job_id] += not isinstance(error, RetryAfter)
            raise error
        return step.path

    async def _junction(self, step, ctx):
        async def work(path: str) -> str:
            if path in self._kept:
                self.wrongs.append(f"the junction {path} was called again")
            await asyncio.sleep(len(path) % 3 / 300)
            if step.kind == "caught junction":
                raise Declined(path)
            return self._crash_once(step, ctx) if step.kind == "flaky junction" else path

        result = await ctx.junction("work", work, step.path)
        self._kept.add(step.path)
        return result

    _flaky_junction = _junction

    async def _caught_junction(self, step, ctx):
        try:
            return await self._junction(step, ctx)
        except Declined as declined:
            return str(declined)

    def _crash_once(self, step, ctx):
        return self._raise_once(step, ctx, ConnectionError())

    async def _crash(self, step, ctx):
        return self._crash_once(step, ctx)

    async def _retry_after(self, step, ctx):
        return self._raise_once(step, ctx, RetryAfter(_MOMENT))

    async def _sleep(self, step, ctx):
        await ctx.sleep(_MOMENT)
        return step.path

    async def _silence(self, step, ctx):
        try:
            return await ctx.wait_for(never_sent, timeout=_MOMENT)
        except TimeoutError:
            return step.path

    async def _signal(self, step, ctx):
        return (await ctx.wait_for(numbered)).payload.number

    async def _impatient_signal(self, step, ctx):
        """Its signal races with one timeout after another."""
        for timeouts in itertools.count():
            try:
                received = await ctx.wait_for(numbered, timeout=_MOMENT * 2**timeouts)
            except TimeoutError:
                self._same_on_every_replay((step.path, timeouts), "a timeout")
            else:
                self._same_on_every_replay((step.path, timeouts), "a signal")
                return received.payload.number
        return None

    async def _call(self, step, ctx):
        return [await ctx.call(TRAIN, step.parts[0])]

    async def _failing_call(self, step, ctx):
        try:
            return await self._call(step, ctx)
        except ChildFailed as failure:
            self._same_on_every_replay(step.path, failure.job.id)
            return [failure.job.state]

    async def _map(self, step, ctx):
        outputs = await ctx.map(TRAIN, step.parts, return_exceptions=any(part.fails for part in step.parts))
        return [output.job.state if isinstance(output, ChildFailed) else output for output in outputs]

    async def _enqueue(self, step, ctx):
        self._same_on_every_replay(step.path, (await ctx.enqueue(TRAIN, step.parts[0])).id)
        return step.path

    async def _side_by_side(self, step, ctx):
        return await asyncio.gather(*(self._in_turn(branch, ctx) for branch in step.parts))
