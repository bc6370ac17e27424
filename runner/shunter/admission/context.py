from shunter.hooks.context import current_hook as current_hook  # SHIM
from shunter.hooks.context import enqueue_session as enqueue_session
from shunter.queue_context import QueueContext as QueueContext
