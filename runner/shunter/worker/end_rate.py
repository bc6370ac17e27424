"""How many jobs a worker may claim ahead of its free slots.

Between one job's end and the next one's start there is otherwise a commit, during which the slot is idle. A worker
therefore claims as many extra jobs as it has lately ended within its horizon, so each of them waits about that long.
"""

import time

_MOST_AHEAD = 1000
_SHORTEST_HORIZON, _LONGEST_HORIZON = 0.02, 0.25
_EXCHANGES_IN_A_HORIZON = 12


class Horizon:
    """It grows with the time that an exchange takes, so that a busy database is asked less often, for more."""

    def __init__(self) -> None:
        self.seconds = _SHORTEST_HORIZON

    def note_exchange(self, seconds: float) -> None:
        wanted = min(max(_EXCHANGES_IN_A_HORIZON * seconds, _SHORTEST_HORIZON), _LONGEST_HORIZON)
        self.seconds += (wanted - self.seconds) / 4


class EndRate:
    def __init__(self, horizon: Horizon) -> None:
        self.ended = 0  # in the current window
        self._horizon = horizon
        self._window = _SHORTEST_HORIZON
        self._window_began = time.monotonic()
        self._rates = [0.0, 0.0]  # per second, in the last windows

    @property
    def ahead(self) -> int:
        """The slower of two windows decides, so that one burst of ends claims nothing ahead."""
        if (length := time.monotonic() - self._window_began) >= self._window:
            self._rates = [self._rates[-1], self.ended / length]
            self.ended, self._window_began = 0, self._window_began + length
            # Short at first, so that a worker gets up to speed soon, and then long enough to give a steady rate.
            self._window = min(2 * self._window, self._horizon.seconds) if min(self._rates) else _SHORTEST_HORIZON
        return min(int(min(self._rates) * self._horizon.seconds), _MOST_AHEAD)

    def reset(self) -> None:
        self._rates[-1] = 0
