"""Small programs on the libraries that people use with JAX, as data for the benchmarks of `check`.

A builder takes a seed and returns `(fn, args)`. The seed changes the values in `args`, never their shapes.
Where `args` holds an Equinox module, some of its leaves are not arrays, and `fn` needs `eqx.filter_jit`.
../requirements.txt names the libraries.
"""

import warnings

from programs.inputs import Builder

from . import (
    differential_equations,
    equinox_networks,
    linen_networks,
    optimisers,
    pallas_kernels,
    probabilistic,
    refs,
    solvers,
    sparse_matrices,
)

_TOPICS = [
    *(linen_networks, equinox_networks, optimisers, differential_equations),
    *(solvers, probabilistic, sparse_matrices, refs, pallas_kernels),
]
try:
    from . import nnx_networks

    _TOPICS.append(nnx_networks)
except ImportError as error:
    # nnx imports private names of JAX, and that of Flax 0.12.12 misses one in JAX 0.12.2.
    warnings.warn(f"the programs on flax.nnx are left out: {error}", stacklevel=2)

PROGRAMS: dict[str, Builder] = {builder.__name__: builder for topic in _TOPICS for builder in topic.BUILDERS}
