from fastapi import Response

from shunter_api.dashboard.visit import Pages, Visit

pages = Pages()


@pages.get("/schedules")
async def schedules(visit: Visit) -> Response:
    return visit.render("schedules.html", schedules=await visit.runtime.schedules.list(visit.caller))


@pages.post("/schedules/{name}/pause")
async def pause_schedule(visit: Visit) -> Response:
    with visit.logged("pause the schedule", name := visit.part("name")):
        await visit.runtime.schedules.set_paused(name, True, visit.caller)
    return visit.done(f"Paused {name}. It makes no job until it is resumed.")


@pages.post("/schedules/{name}/resume")
async def resume_schedule(visit: Visit) -> Response:
    with visit.logged("resume the schedule", name := visit.part("name")):
        await visit.runtime.schedules.set_paused(name, False, visit.caller)
    return visit.done(f"Resumed {name}.")


@pages.post("/schedules/{name}/trigger")
async def trigger_schedule(visit: Visit) -> Response:
    with visit.logged("trigger the schedule", name := visit.part("name")) as fields:
        fields["job_id"] = job_id = (await visit.runtime.schedules.trigger(name, visit.caller)).id
    return visit.done(f"Triggered {name}.", job_id=job_id)
