"""Every built-in declaration, as many times over as the variable COPIES says."""

import os
from dataclasses import replace

from jax_conformance.harness.model.catalogue import every_case

_ORIGINALS = list(dict.fromkeys(case.declaration for case in every_case()))
for _copy in range(int(os.environ["COPIES"])):
    for _number, _declaration in enumerate(_ORIGINALS):
        globals()[f"copy_{_copy}_{_number}"] = replace(_declaration, aspect=f"copy{_copy}_{_number}")
