"""Graphs of jobs, and jobs that wait for others: the rules. Like the core, they do no I/O."""
