"""The parts in which the two differ. On Linux these are macOS's, which tests can run there."""

import sys

if sys.platform == "win32":
    from lull_workers.windows import doors, idle, limits
    from lull_workers.windows.python import start_python
else:
    from lull_workers.macos import doors, idle, limits
    from lull_workers.macos.python import start_python

__all__ = ["doors", "idle", "limits", "start_python"]
