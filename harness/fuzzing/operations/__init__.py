"""How to apply each kind of operation to a value. Each module has a table `OPERATIONS`."""
