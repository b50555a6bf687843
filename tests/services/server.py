"""The scheduler and the projections on a real Redis, stepped by the test."""

import msgspec

from lull_events.model import keys, requests
from lull_events.model.measures import Sample
from lull_events.store import feed, log
from lull_events.store.commit import Store
from lull_formats.config import PoolSettings
from lull_services.scheduler.io.celery_messages import CeleryMessages
from lull_services.scheduler.io.service import Loop
from lull_services.storage.folder import ServerFolder
from lull_services.storage.follower import Follower
from lull_services.storage.log_reader import LogReader
from lull_services.storage.snapshots import Snapshots
from tests.services.in_memory_pool import jobs, machine
from tests.waiting import wait_until

MESSAGES = CeleryMessages()


class SoloFollower:
    """One projection with a reader to itself."""

    def __init__(self, projection, connection, snapshots):
        self.connection, self.reader = connection, LogReader(snapshots)
        self.reader.load(connection)
        self.follower = Follower(projection, connection, self.reader)

    def advance(self, timeout_s):
        self.reader.advance(self.connection, timeout_s)
        return self.follower.advance(timeout_s)


class Server:
    def __init__(self, redis, folder):
        self.redis = redis
        self.snapshots = Snapshots.of(ServerFolder(folder))
        self.token = redis.token("server:lull")
        self.connection = redis.connect("server:lull")
        self.store = None
        self.settings = PoolSettings()
        self.restart()

    def restart(self):
        if self.store:
            self.store.close()
        self.store = Store(self.token)
        self.loop = Loop(self.store, self.settings, self.snapshots, MESSAGES, lambda: None)

    @property
    def state(self):
        return self.loop.scheduler.state

    def post(self, sender, *sent):
        connection = self.redis.connect(sender)
        for request in sent:
            payload = request if isinstance(request, bytes) else requests.encode(request)
            connection.call("XADD", keys.inbox(sender), "*", "v1", payload)

    def drain(self):
        def is_drained():
            self.loop.turn()
            return not (self.redis.raw.keys(keys.inbox("*")) or self.loop._more_to_match)

        wait_until(is_drained)

    def send(self, sender, *sent):
        self.post(sender, *sent)
        self.drain()

    def answers(self, holder):
        entries = [fields for _, fields in self.redis.raw.xrange(keys.feed(holder))]
        texts = [fields[b"answer"] for fields in entries if b"answer" in fields]
        return [msgspec.json.decode(text, type=feed.Answer) for text in texts]

    def facts(self):
        return [logged.fact for page in log.pages(self.connection) for logged in page]

    def join(self, **attributes):
        beat = requests.Heartbeat("boot", 0, Sample())
        self.send("desktop:desk", requests.Advertise(machine(**attributes)), beat)

    def submit(self, count=1, **attributes):
        self.send("user:ada", requests.Submit(jobs(count, **attributes)))

    def finish(self, job):
        self.send("desktop:desk", requests.Ended(job, 1, requests.Exited(0)))

    def follow(self, projection):
        """Starts the projection, and brings it up to the log's end."""
        follower = SoloFollower(projection, self.connection, self.snapshots)
        while projection.stored_position(self.connection) < log.head(self.connection):
            assert follower.advance(0)
        return follower
