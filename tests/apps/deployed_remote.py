"""An app that finds the chart's runner pool `big-gpu` as docs/kubernetes.md says to."""

import os

from pydantic import BaseModel

from shunter import App, Remote

app = App()
gpu = Remote(os.environ["RUNNER_BIG_GPU_URL"], os.environ["SHUNTER_RUNNER_KEY"], allow_http=True)


class Scene(BaseModel):
    pass


@app.train("orders.render", executor=gpu)
async def render(input: Scene) -> int:
    return os.getpid()
