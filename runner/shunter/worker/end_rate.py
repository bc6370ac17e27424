"""How many jobs a worker may claim ahead of its free slots.

Between one job's end and the next one's start there is otherwise a commit, during which the slot is idle. A worker
therefore claims as many extra jobs as it has lately ended in `HORIZON`, so each of them waits about that long.
"""

import time

HORIZON = 0.04
_WINDOW = 0.05
_MOST_AHEAD = 1000


class EndRate:
    def __init__(self) -> None:
        self.ended = 0  # in the current window
        self._window_began = time.monotonic()
        self._rates = [0.0, 0.0, 0.0]  # per second, in the last windows

    @property
    def ahead(self) -> int:
        """The slowest recent window decides, so that one burst of ends claims nothing ahead."""
        if (length := time.monotonic() - self._window_began) >= _WINDOW:
            self._rates = [*self._rates[1:], self.ended / length]
            self.ended, self._window_began = 0, self._window_began + length
        return min(int(min(self._rates) * HORIZON), _MOST_AHEAD)

    def reset(self) -> None:
        self._rates[-1] = 0
