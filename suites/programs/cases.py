"""Whole programs: a fixed set from the generator of `fuzz`, and each fault that a campaign has shrunk."""

from jax_conformance import Harness, harnesses
from jax_conformance.suites.programs._stored import grids_of, harness_of, stored


@harnesses("generated", *grids_of("generated.toml"))
def generated(name: str) -> Harness:
    return harness_of(stored("generated.toml")[name])


@harnesses("shrunk", *grids_of("shrunk.toml"))
def shrunk(name: str) -> Harness:
    return harness_of(stored("shrunk.toml")[name])
