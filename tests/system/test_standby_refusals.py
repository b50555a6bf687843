"""What `lull server invite`, `standby` and `witness` refuse, and that they change nothing then."""

import pytest

from lull.admin.pool import redis_server
from tests.isolation import free_port
from tests.programs import require_redis


def test_a_pool_on_an_old_redis_refuses_a_standby(site):
    if redis_server.version_of(require_redis()) >= redis_server.OLDEST_FOR_STANDBY:
        pytest.skip("this machine's Redis is new enough")
    ports = ("--port", free_port(), "--web-port", free_port())
    site.run("lull", "server", "init", "--host", "127.0.0.1", "--listen", "127.0.0.1", *ports)

    def refusal(*words):
        return site.run("lull", "server", *words, status=1).stderr

    assert "is not running" in refusal("invite", "standby", "127.0.0.2")
    site.run("lull", "server", "run", "--detach")
    assert "needs Redis 7.2 or later, or Valkey" in refusal("invite", "standby", "127.0.0.2")
    assert "must be three machines" in refusal("invite", "witness", "127.0.0.1")
    assert "not a host name" in refusal("invite", "standby", "a\nb")
    assert "has one server" in refusal("status")
    site.run("condor_q")


@pytest.mark.parametrize("text", ["", "lull1_e30=", "lull-server1_é"])
def test_what_is_no_invitation_makes_no_folder(site, text):
    said = site.run("lull", "server", "standby", "-", stdin=text, status=1).stderr
    assert "not an invitation" in said and "lull server invite" in said
    assert not site.home.exists()
