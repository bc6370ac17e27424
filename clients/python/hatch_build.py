"""Puts the code that the SDK shares with the server into the SDK's distributions.

In a clone, `shunter_client/writing` is a symbolic link, which git on Windows checks out as a text file.
"""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class SharedCode(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            return
        own = Path(self.root, "shunter_client", "writing")  # a real folder in a source distribution
        folder = own if own.is_dir() else Path(self.root, "..", "..", "runner", "shunter", "codec", "writing")
        for file in folder.iterdir():
            if file.suffix == ".py":
                build_data["force_include"][str(file.resolve())] = f"shunter_client/writing/{file.name}"
