"""python -m lull_services.web FOLDER"""

import os
import sys

from lull_services.storage.process import start_service
from lull_services.web import serving

if os.environ.pop("LULL_REDIS_URL", None):  # its password would stay in this process's memory
    os.execv(sys.executable, sys.orig_argv)
serving.start(start_service("web"))
