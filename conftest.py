"""Makes `pytest suites --device=cpu -n 2` work in a checkout."""

pytest_plugins = ["jax_conformance.pytest_plugin"]
