"""The command line, from a checkout. Installed, it is `jax-conformance`."""

from jax_conformance.harness.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
