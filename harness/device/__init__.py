"""The Backend class, the one call on it, and the supervisor of a process that it may kill."""
