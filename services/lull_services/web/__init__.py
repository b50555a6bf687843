"""The pool over HTTP: the status page, the history, and metrics for Prometheus."""
