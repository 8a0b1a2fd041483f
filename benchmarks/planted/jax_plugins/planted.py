"""A JAX plugin that plants the change named by the variable PLANTED."""

import os


def initialize() -> None:
    if name := os.environ.get("PLANTED"):
        from catalogue import FAULTS, LEGAL

        (FAULTS | LEGAL)[name].plant()
