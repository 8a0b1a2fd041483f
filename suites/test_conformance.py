"""Every selected case as one absl-parameterized test, for pytest or for absltest."""

from jax_conformance.harness.runs.testcase import conformance_tests, run_absltest

Conformance = conformance_tests(__name__)

if __name__ == "__main__":
    run_absltest(Conformance)
