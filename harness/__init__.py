"""The engine: declares, plans, executes and reports cases."""
