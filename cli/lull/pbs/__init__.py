"""pacct, pbs_accounting and their monthly wrappers."""
