"""The `shunterctl` command. Its libraries come with the `cli` extra."""

import io
import sys


def main() -> None:
    try:
        from shunter_client.cli.commands import app
    except ModuleNotFoundError as missing:
        sys.exit(f"shunterctl needs {missing.name}. Install shunter-client with its extra: shunter-client[cli]")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a Windows pipe cannot encode most of Unicode
    app(prog_name="shunterctl")
