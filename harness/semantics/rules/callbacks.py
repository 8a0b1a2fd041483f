"""Calls of the user's own Python. What they return is taken as given."""

from jax_conformance.harness.semantics.rule import Rule, Rules

# Those that return nothing, such as `debug_print`, run only within the whole program.
CALLBACKS = ("pure_callback", "io_callback")

RULES: Rules = dict.fromkeys(CALLBACKS, Rule(None, None))
