"""Checks for bits that have no reference. Fair, independent bits fail each with probability at most ALPHA."""

import math
from collections.abc import Callable, Iterator

import numpy as np
from scipy import fft, special, stats

from jax_conformance import Measure, at_most
from jax_conformance.suites.random._significance import ALPHA

# Neighbours, the words of a block, and the widths of vector registers.
LAGS = (1, 2, 3, 4, 8, 16, 128, 1024)
# The transform is slow, so it sees this many bits from the end of a draw.
CORRELATED_BITS = 1 << 19
_SIGNS = 2 * (np.arange(256)[:, None] >> np.arange(8) & 1) - 1


def _as_bytes(rows: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(rows).reshape(len(rows), -1).view(np.uint8)


def _byte_counts(rows: np.ndarray) -> np.ndarray:
    return np.array([np.bincount(column, minlength=256) for column in _as_bytes(rows).T])


def _scores(rows: np.ndarray) -> np.ndarray:
    """(ones - zeros) / √rows, for each bit of a row."""
    return (_byte_counts(rows) @ _SIGNS).ravel() / math.sqrt(len(rows))


def _like_coin_tosses(check: str, scores: np.ndarray, describe: Callable[[tuple[int, ...]], str]) -> Measure:
    """Hoeffding's bound for a sum of n fair signs: P(|sum| > t √n) ≤ 2 exp(-t² / 2)."""
    return at_most(check, np.abs(scores), math.sqrt(2 * math.log(2 * scores.size / ALPHA)), describe)


def balance(rows: np.ndarray) -> Measure:
    """Each bit of a row is set in half of the rows."""
    scores = _scores(rows)
    shares = (1 + scores / math.sqrt(len(rows))) / 2
    return _like_coin_tosses("balance", scores, lambda i: f"this bit is set in {shares[i]:.2%} of the draws")


def byte_values(draw: np.ndarray) -> Measure:
    """Each byte of an element takes each value equally often. A missing value hardly unbalances a bit."""
    counts, law = _byte_counts(draw.ravel()), stats.binom(draw.size, 1 / 256)
    fewest, most = law.ppf(ALPHA / (2 * counts.size)), law.isf(ALPHA / (2 * counts.size))
    return at_most(
        "byte-values",
        np.maximum(fewest - counts, counts - most),
        0,
        lambda i: f"byte {i[0]} is {i[1]} in {counts[i]} draws; expected {fewest:.0f} to {most:.0f}",
    )


def serial(draw: np.ndarray) -> Measure:
    """Each bit agrees half of the time with the same bit of a later element, or of the next row."""
    flat = draw.ravel()
    lags = sorted(lag for lag in {*LAGS, *draw.shape[1:]} if lag < flat.size)
    scores = np.array([_scores(flat[lag:] ^ flat[:-lag]) for lag in lags])
    return _like_coin_tosses("serial", scores, lambda i: f"bit {i[1]} is correlated at a lag of {lags[i[0]]}")


def autocorrelation(draw: np.ndarray) -> Measure:
    """The same for the draw as one string of bits, at every lag, which also relates unlike bits."""
    tail = _as_bytes(draw).ravel()[-CORRELATED_BITS // 8 :]
    signs = 2.0 * np.unpackbits(tail, bitorder="little") - 1
    length = fft.next_fast_len(2 * signs.size, real=True)
    sums = fft.irfft(np.abs(fft.rfft(signs, length)) ** 2, length)[1 : signs.size]
    scores = sums / np.sqrt(np.arange(signs.size - 1, 0, -1))
    return _like_coin_tosses("autocorrelation", scores, lambda i: f"correlated at a lag of {i[0] + 1} bits")


def repeats(check: str, rows: np.ndarray, *, multiplicity: int = 1) -> Measure:
    """No more rows repeat than chance allows. A chance repeat shows in `multiplicity` rows."""
    raw = _as_bytes(rows)
    size = raw.shape[1]
    values = raw.view(f"u{size}" if size in (1, 2, 4, 8) else f"V{size}").ravel()
    ordered = np.sort(values)
    count = int(np.count_nonzero(ordered[1:] == ordered[:-1]))
    # The number of repeats among n values of b bits has a lighter tail than Poisson(n (n - 1) / 2 / 2^b).
    mean = math.ldexp(math.comb(len(values), 2), -8 * size)
    allowed = multiplicity * int(np.argmax(special.pdtrc(np.arange(2 * mean + 100), mean) <= ALPHA))
    if count <= allowed:
        return Measure(check, count, allowed)
    _, firsts, which = np.unique(values, return_index=True, return_inverse=True)
    later = np.argmax(firsts[which] != np.arange(len(values)))
    detail = f"at [{later}] repeats [{firsts[which[later]]}] ({len(firsts)} of {len(values)} are distinct)"
    return Measure(check, count, allowed, detail)


def no_reuse(draw: np.ndarray) -> Iterator[Measure]:
    """Single words show reuse in any order, and pairs of them show even one block used twice."""
    raw = _as_bytes(draw).ravel()
    words = raw[raw.size % 4 :].view(np.uint32)
    yield repeats("repeated-words", words)
    yield repeats("repeated-pairs", np.stack([words[:-1], words[1:]], -1))


def looks_random(draw: np.ndarray) -> Iterator[Measure]:
    yield balance(draw.ravel())
    yield byte_values(draw)
    yield serial(draw)
    yield autocorrelation(draw)
    yield from no_reuse(draw)


def moves_past(draws: np.ndarray) -> Measure:
    """No element of a draw comes back in the next, for draws from successive states on the first axis.

    A state that advances too little repeats the same places at every step. So the history of a place is
    compared with every history one step later, which is decisive for one element, however narrow.
    """
    places = draws.reshape(len(draws), -1)
    if places.dtype.itemsize == 8:
        places = places.view(np.uint32)
    return repeats("state-advance", np.concatenate([places[:-1].T, places[1:].T]))
