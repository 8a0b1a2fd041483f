from jax_conformance.harness.cli import main

raise SystemExit(main())
