"""The pool over HTTP: a status page, the history, and metrics for Prometheus."""
