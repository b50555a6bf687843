"""What the worker's loop stands on: the owner's signs, the machine's load, and supervisors."""

import sys

if sys.platform == "linux":
    from lull_workers.jobs.forking import Forker as Starter
    from lull_workers.owner import circumstances
    from lull_workers.owner.load import LoadMeter
    from lull_workers.owner.sources import Sources
else:
    from lull_workers.portable import circumstances
    from lull_workers.portable.load import LoadMeter
    from lull_workers.portable.sources import Sources
    from lull_workers.portable.starter import Starter

__all__ = ["LoadMeter", "Sources", "Starter", "circumstances"]
