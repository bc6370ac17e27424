"""Limits that principals share, so that none of them can take all of one."""

from shunter.errors import Unavailable


def share_of(available: int) -> int:
    """Three quarters, rounded up."""
    return available - available // 4


class SharedLimit:
    """Each holder may have three quarters of what the others leave free, so there is room for a newcomer."""

    def __init__(self, size: int, setting: str) -> None:
        self.free = self.size = size
        self.held: dict[str, int] = {}
        self._setting = setting

    def take(self, holder: str, amount: int, *, adding_to: int = 0) -> None:
        """A holder's only request may have all that is free. `adding_to` is what that request has taken before."""
        held = self.held.get(holder, 0)
        available = self.free + held
        if held != adding_to and held + amount > share_of(available):
            raise Unavailable(f"This caller is using its whole share of {self._setting}. Try again shortly.")
        if amount > self.free:
            raise Unavailable("This replica is overloaded. Try again shortly.")
        self.held[holder] = held + amount
        self.free -= amount

    def take_regardless(self, holder: str, amount: int) -> None:
        self.held[holder] = self.held.get(holder, 0) + amount
        self.free -= amount

    def give_back(self, holder: str, amount: int) -> None:
        self.free += amount
        if left := self.held.pop(holder) - amount:
            self.held[holder] = left
