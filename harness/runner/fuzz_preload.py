"""What the fork server of a campaign imports, so that a worker which replaces a dead one starts at once."""

import jax_conformance.harness.runner.shrinking  # noqa: F401
from jax_conformance.harness.semantics.registry import built_in_rules

built_in_rules()
