"""Preparing whatever holds jobs here, and saying how well it does."""

import sys

if sys.platform == "linux":
    from lull_workers.jobs import cgroups as limits
else:
    from lull_workers.portable.native import limits

__all__ = ["limits"]
