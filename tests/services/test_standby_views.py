import pytest

from lull.admin.failover import views
from lull_events.store import log
from lull_services.projections.history import History
from lull_services.storage.folder import ServerFolder


class CaughtUp(Exception):
    pass


def test_a_view_that_is_behind_the_latest_snapshot_catches_up(server, tmp_path, monkeypatch):
    folder = ServerFolder(tmp_path)
    server.join(), server.submit(), server.finish("1.0")
    server.snapshots.save(server.state, server.connection)

    def rest(seconds):
        if seconds == views._GATHER_S:
            raise CaughtUp

    monkeypatch.setattr(views.time, "sleep", rest)
    with pytest.raises(CaughtUp):
        views._follow(folder, server.connection)
    assert History(folder.history).stored_position(server.connection) == log.head(server.connection)
