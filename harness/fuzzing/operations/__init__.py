"""How to apply each kind of operation to a value."""
