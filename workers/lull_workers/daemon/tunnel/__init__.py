"""The desktop's end of a tunnel, through which a job's user follows its output or gets a shell.

The worker starts a helper for each. That is outside the job, so that it can tell the user when
the job is frozen, and it learns of the job only from its journal.
"""
