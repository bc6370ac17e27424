"""`.shunter/`, where the local key and the default database are kept."""

from contextlib import suppress
from pathlib import Path

OWN_FOLDER = Path(".shunter")


def make_folder_for(file: str | Path) -> None:
    """Make the folder that a file goes in. If that is `.shunter/`, it is private and git ignores all of it."""
    folder = Path(file).parent
    is_own = folder.name == OWN_FOLDER.name
    folder.mkdir(mode=0o700 if is_own else 0o777, parents=True, exist_ok=True)
    if is_own:
        with suppress(FileExistsError), (folder / ".gitignore").open("x") as rules:
            rules.write("*\n")
