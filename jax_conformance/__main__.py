from jax_conformance.harness.commands.main import main

raise SystemExit(main())
