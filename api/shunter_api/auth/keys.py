"""Making API keys."""

import os
import secrets

from shunter.core.own_folder import OWN_FOLDER, make_folder_for

LOCAL_KEY_FILE = OWN_FOLDER / "key"


def new_key() -> str:
    return f"shk_{secrets.token_urlsafe(32)}"


def local_key() -> str:
    """The key that `serve` uses on loopback when no authentication is configured. It lasts across restarts."""
    make_folder_for(LOCAL_KEY_FILE)
    with open(LOCAL_KEY_FILE, "a+", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
        LOCAL_KEY_FILE.chmod(0o600)
        if file.tell() == 0:
            file.write(new_key() + "\n")
        file.seek(0)
        return file.readline().strip()
