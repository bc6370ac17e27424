import shlex
import sys

import watchfiles


def serve_and_reload() -> None:
    """Run this same command, less `--reload`, in a process that is restarted when the code changes."""
    command = [sys.executable, "-m", "shunter_api.cli", *(word for word in sys.argv[1:] if word != "--reload")]
    watchfiles.run_process(
        ".", target=shlex.join(command), target_type="command", watch_filter=watchfiles.PythonFilter()
    )
