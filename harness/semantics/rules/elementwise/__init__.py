"""The elementwise primitives. docs/elementwise.md has the reasons for each bound."""
