"""The built-in suites.

Their folders have no `__init__.py`: with one, `random/` would shadow the standard library's module
whenever `test_conformance.py` is run as a script.
"""
