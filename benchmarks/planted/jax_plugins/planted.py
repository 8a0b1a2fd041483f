"""A JAX plugin that plants the change named by the variable PLANTED."""

import os


def initialize() -> None:
    if name := os.environ.get("PLANTED"):
        from catalogue import FAULTS, HUGE, LEGAL

        (FAULTS | HUGE | LEGAL)[name].plant()
