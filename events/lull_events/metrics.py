"""The names of Lull's Prometheus metrics."""

JOBS = "lull_jobs"
MACHINES = "lull_machines"
LOG_POSITION = "lull_log_position"
