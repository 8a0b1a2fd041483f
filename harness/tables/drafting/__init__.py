"""Writing and narrowing table entries from the results of runs."""
