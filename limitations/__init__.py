"""What each device is known not to do: the schema, and one TOML table a device."""
