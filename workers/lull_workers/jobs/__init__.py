"""Running jobs. Each attempt has a supervisor process, which outlives the worker."""
