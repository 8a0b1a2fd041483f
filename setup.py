"""The metadata is in setup.cfg. A clone without symlinks would build a wheel that lacks the product."""

import runpy

from setuptools import setup

runpy.run_path("jax_conformance/_links.py")
setup()
