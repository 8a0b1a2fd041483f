"""What the fork server loads, so that a worker which replaces a dead one starts at once."""

import gc

import jax_conformance.harness.reduction.shrinking  # noqa: F401
from jax_conformance.harness.semantics.registry import built_in_rules
from jax_conformance.harness.tables.lookup import FOLDER, own_table

built_in_rules()
# Every device has this table, or borrows from it.
own_table(FOLDER / "cpu.toml")
# Otherwise each worker's first collection would copy every page.
gc.freeze()
