"""Cuts a sequence down to what a failure needs."""

from collections.abc import Callable, Sequence
from typing import TypeVar

Item = TypeVar("Item")


def minimised(items: Sequence[Item], suffices: Callable[[list[Item]], bool]) -> list[Item]:
    """Drops halves, then quarters and so on, while the rest suffices. In the end no one item can go."""
    kept, size = list(items), len(items) // 2
    while size:
        before = end = len(kept)
        # From the end, since what follows a fault only blurs it.
        while end > 0:
            rest = [*kept[: max(end - size, 0)], *kept[end:]]
            if rest and suffices(rest):
                kept = rest
            end -= size
        if len(kept) == 1 or (size == 1 and len(kept) == before):
            break
        size = max(min(size, len(kept)) // 2, 1)
    return kept
