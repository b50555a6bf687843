"""python -m lull_services.web FOLDER POOL REDIS_PORT WEB_PORT"""

import sys

import uvicorn

from lull_services.folder import begin_service
from lull_services.web.app import create_app
from lull_services.web.calls import Site

LOOPBACK = "127.0.0.1"

folder = begin_service("web")
pool, redis_port, web_port = sys.argv[2:]
app = create_app(Site(pool, LOOPBACK, int(redis_port), folder))
# No access log: addresses hold tokens.
uvicorn.run(app, host=LOOPBACK, port=int(web_port), access_log=False, log_level="warning")
