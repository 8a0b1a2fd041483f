"""Every selected case as one absl-parameterized test, for pytest or for absltest."""

from absl.testing import absltest

from jax_conformance.harness.runs.testcase import conformance_tests

Conformance = conformance_tests(__name__)

if __name__ == "__main__":
    absltest.main()
