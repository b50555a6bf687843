"""Moves jobs' files between a desktop and the server, or a URL."""

# Of the folder beside a job's own, which lists what was downloaded for it.
DOWNLOADS_SUFFIX = ".downloads"
