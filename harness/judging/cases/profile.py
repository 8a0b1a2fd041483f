"""Where in a function's domain its errors lie, coarsely enough to keep in every result."""

import numpy as np

# Bands of the argument's magnitude start at these powers of two: narrow near 1, wide far from it.
_POWERS = np.array([1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 96, 128, 256, 512])
_EDGES = 2.0 ** np.array([-1022, *-_POWERS[::-1], 0, *_POWERS])


def error_profile(argument: np.ndarray, errors: np.ndarray) -> dict[float, float]:
    """The worst error in each band that has a finite argument, by the band's signed inner edge."""
    finite = np.isfinite(argument)
    values = argument[finite]
    by_magnitude = np.searchsorted(_EDGES[1:], np.abs(values), side="right")
    # The bands of negative arguments follow those of positive ones.
    bands = np.where(np.signbit(values), by_magnitude + len(_EDGES), by_magnitude)
    worst = np.full(2 * len(_EDGES), -1.0)
    np.maximum.at(worst, bands, errors[finite].astype(np.float64))
    return {float(edge): float(e) for edge, e in zip((*_EDGES, *-_EDGES), worst, strict=True) if not e < 0}
