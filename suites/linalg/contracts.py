"""Each operation's contract, for any function that claims to compute it. See docs/linalg.md."""

from jax_conformance.suites.linalg._contracts.elimination import cholesky
from jax_conformance.suites.linalg._contracts.reflection import qr
from jax_conformance.suites.linalg._contracts.spectral import eigh

__all__ = ["cholesky", "eigh", "qr"]
