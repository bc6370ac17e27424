"""An input's text is `tenant/key/anything`."""

from shunter import Debounce
from shunter.core.options import read_items
from shunter.core.principal import Caller
from tests.support.hooks import add_note, do_nothing, flush_note

# Each of these commits its jobs by another way.
HOOKS = {
    "no hook": {},
    "shared commit": {"hook": add_note},
    "own transaction": {"hook": flush_note},
    "deferred": {"hook": do_nothing, "defer": True},
}


def tenant_in(input):
    return input.text.split("/")[0]


def by_key(wait=1000, longest=None):
    return Debounce(key=lambda input: input.text.split("/")[1] or None, wait=wait, longest=longest)


def ask(text, subject=None):
    return {"text": text, "subject": subject}


async def batch(app, name, inputs, **options):
    """One result for each item, as the HTTP API gives them."""
    return await app.runtime.admission.enqueue_batch(app.trains[name], read_items(inputs, options), Caller(None))
