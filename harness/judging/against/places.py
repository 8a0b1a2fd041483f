"""Says where in an array the wrong elements lie."""

import numpy as np

MOST_RUNS = 3
TILES = (8, 16, 32, 64, 128, 256, 512)


def where_in(is_wrong: np.ndarray) -> str:
    if is_wrong.size == 1:
        return "its one element"
    if is_wrong.all():
        return f"all {is_wrong.size:,} elements"
    axes = set(range(is_wrong.ndim))
    along = {axis: _along(np.asarray(is_wrong.any(tuple(axes - {axis})))) for axis in sorted(axes)}
    where = "; ".join(f"axis {axis} {words}" for axis, words in along.items() if words)
    return f"{is_wrong.sum():,} of {is_wrong.size:,} elements ({where or 'all over'})"


def _along(is_hit: np.ndarray) -> str:
    """Empty if they show no pattern."""
    hits, length = np.flatnonzero(is_hit), is_hit.size
    if is_hit.all():
        return ""
    runs = np.split(hits, np.flatnonzero(np.diff(hits) > 1) + 1)
    if len(runs) <= MOST_RUNS:
        listed = ", ".join(f"{run[0]}" if len(run) == 1 else f"{run[0]} to {run[-1]}" for run in runs)
        return f"at {listed} of {length}" + ", the end" * bool(len(runs) == 1 and is_hit[-1])
    tile = min(TILES, key=lambda tile: len(np.unique(hits % tile)) / tile + (tile > length / 3))
    if len(offsets := np.unique(hits % tile)) <= 2 and len(hits) > 2 * len(offsets):
        return f"at {' and '.join(map(str, offsets))} in each tile of {tile}"
    is_confined = len(hits) > MOST_RUNS**2 and hits[-1] - hits[0] < 0.8 * length
    return f"between {hits[0]} and {hits[-1]} of {length}" if is_confined else ""
