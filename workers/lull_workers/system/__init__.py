"""All that the rest of the worker needs of an operating system, with one module for each need.

Each only chooses. Linux's answers are in `jobs/` and `owner/`, the others' in `windows/` and
`macos/`, and `portable/` has what those two share.
"""
