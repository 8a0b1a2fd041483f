"""The elementwise primitives. docs/tolerances.md has the reasons for the bounds."""
