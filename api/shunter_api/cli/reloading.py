import os
import signal
import subprocess
import sys
from contextlib import suppress

import watchfiles


def serve_and_reload() -> None:
    """Run this same command, less `--reload`, in a process that is restarted when the code changes."""
    command = [sys.executable, "-m", "shunter_api.cli", *(word for word in sys.argv[1:] if word != "--reload")]
    environment = {"SHUNTER_SHUTDOWN_GRACE": "2", **os.environ}  # a long job must not hold up every edit
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    changes = watchfiles.watch(".", watch_filter=watchfiles.PythonFilter())
    with suppress(KeyboardInterrupt):
        while True:
            server = subprocess.Popen(command, env=environment)
            try:
                next(changes)
            finally:
                # Not watchfiles' own way of stopping, which kills it or looks like a second Ctrl-C, and so loses jobs.
                server.terminate()
                server.wait()
