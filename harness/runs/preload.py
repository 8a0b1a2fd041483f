"""What the fork server loads, so that a worker which replaces a dead one starts at once."""

import gc

import jax_conformance.harness.reduction.shrinking  # noqa: F401
from jax_conformance.harness.semantics.registry import built_in_rules
from jax_conformance.harness.tables.layers import load_tables

built_in_rules()
# Most devices inherit most of these.
load_tables("cpu", [])
# Otherwise each worker's first collection would copy every page.
gc.freeze()
