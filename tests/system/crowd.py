"""Users and desktops that exist only as tokens, and send real requests to a real pool."""

import re
import threading

from lull.admin.pool.layout import SERVER, Folders, PoolLayout
from lull.client.session import Session
from lull.client.user_folder import UserFolder
from lull_events.model import keys, requests
from lull_events.model.access import Principal, Token, enrol_command
from lull_events.model.measures import Sample
from lull_events.store.connection import Connection


class Crowd:
    def __init__(self, site):
        self._server = PoolLayout.read(Folders(UserFolder(site.home).folder("local"))).token(SERVER)
        self._desktops = []
        self._is_over = threading.Event()
        self._liveness = threading.Thread(target=self._beat_until_over)

    def __enter__(self):
        self._liveness.start()
        return self

    def __exit__(self, *_):
        self._is_over.set()
        self._liveness.join()

    def user(self, name):
        return Session(self._enrol([f"user:{name}"])[0])

    def join(self, ads):
        """Desktops by name. They stay online, and never start what they are given."""
        self._enrol(f"desktop:{name}" for name in ads)
        self.send((name, requests.Advertise(ad)) for name, ad in ads.items())
        self._desktops += ads
        self._beat()

    def redis_calls(self, command):
        with Connection(self._server) as connection:
            statistics = connection.call("INFO", "commandstats").decode()
        return int(re.search(rf"cmdstat_{command}:calls=(\d+)", statistics)[1])

    def _enrol(self, names):
        pool, host, port = self._server.pool, self._server.host, self._server.port
        tokens = [Token(pool, host, port, Principal.parse(name), "secret") for name in names]
        with Connection(self._server, timeout_s=60) as connection:
            connection.pipeline([enrol_command(token) for token in tokens])
        return tokens

    def send(self, reports):
        entries = [
            ("XADD", keys.inbox(f"desktop:{name}"), "*", requests.VERSION, requests.encode(report))
            for name, report in reports
        ]
        with Connection(self._server, timeout_s=60) as connection:
            connection.transaction(entries)

    def _beat(self):
        self.send(
            (name, requests.Heartbeat("boot", 0, Sample(disk_kb=2**20))) for name in self._desktops
        )

    def _beat_until_over(self):
        while not self._is_over.wait(5):
            self._beat()
