"""A parallel-order Jacobi eigensolver for real symmetric matrices. jacobi_suite.py puts it to the test.

Each round rotates n / 2 disjoint pairs of rows and columns at once, and n − 1 rounds, a sweep, meet
every pair.
"""

import jax.numpy as jnp
from jax import Array, lax

MAX_SWEEPS = 30


def rotation_sets(players: Array) -> Array:
    """A round-robin tournament of an even number of players: [round, side, pair]."""
    n = len(players)
    # The first player stays in place, and the others move one seat each round.
    moving = 1 + (jnp.arange(n - 1) + jnp.arange(n - 1)[:, None]) % (n - 1)
    seats = players[jnp.pad(moving, ((0, 0), (1, 0)))]
    return jnp.stack([seats[:, : n // 2], seats[:, : n // 2 - 1 : -1]], axis=1)


def symmetric_schur(app: Array, apq: Array, aqq: Array) -> tuple[Array, Array]:
    """The cosine and sine of the smaller rotation J = [[c, s], [−s, c]] that makes JᵀAJ diagonal."""
    half_gap = (aqq - app) / 2
    # This form of the smaller root of t² + 2t · half_gap / apq = 1 neither cancels nor overflows.
    divisor = half_gap + jnp.copysign(jnp.hypot(half_gap, apq), half_gap)
    tangent = jnp.where(apq == 0, 0, apq / divisor)
    cosine = 1 / jnp.sqrt(1 + tangent**2)
    return cosine, tangent * cosine


def rotate(a: Array, v: Array, pairs: Array) -> tuple[Array, Array]:
    """JᵀAJ and VJ, for the rotations that clear A at each of these disjoint pairs."""
    p, q = pairs
    c, s = symmetric_schur(a[p, p], a[p, q], a[q, q])
    place = jnp.argsort(pairs.ravel())
    partner, sine = jnp.concatenate([q, p])[place], jnp.concatenate([-s, s])[place]
    # 1 − c, without cancellation. A cosine that rounds to 1 would lengthen the vectors at every step.
    versine = jnp.tile(s**2 / (1 + c), 2)[place]

    def columns(x: Array) -> Array:
        return x + (sine * x[:, partner] - versine * x)

    cleared = jnp.arange(len(a))[:, None] == partner
    return jnp.where(cleared, 0, columns(columns(a).T)), columns(v)


def sweep(a: Array, v: Array) -> tuple[Array, Array]:
    """Rotates every pair once. The order of A is even."""
    rounds = rotation_sets(jnp.arange(len(a)))
    (a, v), _ = lax.scan(lambda state, pairs: (rotate(*state, pairs), None), (a, v), rounds)
    return (a + a.T) / 2, v


def _converged(a: Array) -> Array:
    """False if A holds a NaN or an infinity."""
    off_diagonal = jnp.linalg.norm(a - jnp.diag(a.diagonal()))
    return off_diagonal <= jnp.finfo(a.dtype).eps * jnp.linalg.norm(a)


def eigh(a: Array, *, sort_eigenvalues: bool = True) -> tuple[Array, Array]:
    """Eigenvectors and eigenvalues, from the lower triangle of A. All NaN if the iteration fails."""
    n = len(a)
    a = jnp.tril(a) + jnp.tril(a, -1).T
    finite = jnp.isfinite(a).all()
    _, exponent = jnp.frexp(jnp.abs(a).max())
    # Scaled, so that squares stay in range. The zero row that makes the order even is never rotated.
    a = jnp.pad(jnp.ldexp(a, -exponent), (0, n % 2))
    _, a, v = lax.while_loop(
        lambda state: finite & (state[0] < MAX_SWEEPS) & ~_converged(state[1]),
        lambda state: (state[0] + 1, *sweep(*state[1:])),
        (0, a, jnp.eye(len(a), dtype=a.dtype)),
    )
    valid = finite & _converged(a)
    v, w = v[:n, :n], jnp.ldexp(a.diagonal()[:n], exponent)
    if sort_eigenvalues:
        order = jnp.argsort(w)
        v, w = v[:, order], w[order]
    return jnp.where(valid, v, jnp.nan), jnp.where(valid, w, jnp.nan)
