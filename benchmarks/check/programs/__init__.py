"""Small programs of the kinds that people write in JAX, as data for the benchmarks of `check`.

A builder takes a seed and returns `(fn, args)`. The seed changes the values in `args`, never their shapes.
"""

from . import decoding, networks, numerics, sampling, simulation, statistics, transformers
from .inputs import Builder

PROGRAMS: dict[str, Builder] = {
    builder.__name__: builder
    for field in (transformers, networks, decoding, sampling, statistics, numerics, simulation)
    for builder in field.BUILDERS
}
