"""The Backend class, and each way to reach a device."""
