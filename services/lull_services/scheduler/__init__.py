"""The one writer of the log. `core` decides; `service` connects it to Redis."""
