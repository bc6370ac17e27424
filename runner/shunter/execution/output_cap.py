"""The cap on a train's output, for every executor."""

from shunter.codec import show_output
from shunter.core.jobs import ErrorCode
from shunter.execution.failure import Failure

# The stored form also holds the output's Python types, and fields that its JSON leaves out.
STORED_FORM_FACTOR = 8


def oversized_output(stored: bytes, limit: int) -> Failure | None:
    """The cap is on the JSON that the caller gets. An output whose stored form is within it always passes."""
    if len(stored) <= limit:
        return None
    if (size := len(show_output(stored, masked=False))) > limit:
        message = f"The train's output is {size} bytes, over the {limit} of max_request_body_bytes."
    elif len(stored) > STORED_FORM_FACTOR * limit:
        message = (
            f"The train's output takes {len(stored)} bytes to store, "
            f"over {STORED_FORM_FACTOR} times the {limit} of max_request_body_bytes."
        )
    else:
        return None
    return Failure(ErrorCode.TRAIN_FAILED, message, final=True)
