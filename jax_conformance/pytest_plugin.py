"""The name under which pytest loads the plugin: `-p jax_conformance.pytest_plugin`."""

pytest_plugins = ["jax_conformance.harness.runs.plugin"]
