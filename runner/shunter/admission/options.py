from shunter.options import *  # noqa: F403  # SHIM
