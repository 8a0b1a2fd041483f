"""The jobs around a run: comparing runs, drafting tables, reproducing a fault, probing arithmetic."""
