"""Running jobs. Each has a supervisor process to itself, which outlives the worker."""
