"""python -m lull_services.web FOLDER"""

import msgspec
import uvicorn

from lull_services.folder import WebSetup, begin_service
from lull_services.web.app import create_app
from lull_services.web.calls import Site

folder = begin_service("web")
setup = msgspec.json.decode(folder.web_file.read_bytes(), type=WebSetup)
uvicorn.run(
    create_app(Site(setup.pool, setup.redis_host, setup.redis_port, folder, setup.authority)),
    host=setup.listen,
    port=setup.port,
    ssl_certfile=str(folder.certificate) if setup.authority else None,
    access_log=False,  # addresses hold tokens
    log_level="warning",
)
