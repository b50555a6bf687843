"""Connections within this machine, on which the system itself says who is calling."""

import sys

__all__ = ["Door", "address", "connect", "people_here"]


if sys.platform == "win32":
    from lull_workers.windows.doors import Door, address, connect, people_here
elif sys.platform == "darwin":
    from lull_workers.macos.doors import Door, address, connect, people_here
else:
    from lull_workers.owner.doors import Door, address, connect, people_here
