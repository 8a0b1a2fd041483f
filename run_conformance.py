"""The command line, from a checkout. Installed, it is `jax-conformance`."""

from jax_conformance.harness.commands.main import main

if __name__ == "__main__":
    raise SystemExit(main())
