"""Readers of the log. Each has its own thread, its own position and its own store."""
