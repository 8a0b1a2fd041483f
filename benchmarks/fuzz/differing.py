"""The CPU with all the legal differences of the planted benchmark at once."""

import sys
from pathlib import Path

from jax_conformance import Backend

sys.path.append(str(Path(__file__).parents[1] / "planted"))
from catalogue import LEGAL


class Differing(Backend):
    def __init__(self) -> None:
        super().__init__("cpu")
        for change in LEGAL.values():
            change.plant()
