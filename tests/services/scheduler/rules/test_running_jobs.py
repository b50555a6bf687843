import contextlib
import itertools

import pytest

from lull.submit import submission
from lull_events.model import facts, orders, requests
from lull_events.model.members import PROTOCOL, Terms, digest_of
from lull_formats.errors import InputError
from lull_formats.submit.extras import KNOWN_COMMANDS

TUNNEL = "0" * 32
ADMIN = "admin:root"


def start(pool, **attributes):
    pool.join("desk")
    pool.submit(2, **attributes)
    pool.report("1.0", requests.Started)


def test_only_its_user_gets_a_tunnel_to_a_running_attempt_and_no_fact_follows(pool):
    start(pool)
    assert pool.send("user:ada", requests.OpenTunnel("1.0", 1, TUNNEL)) == []
    assert pool.orders == [("desk", orders.OpenTunnel("1.0", 1, TUNNEL))]
    for sender, job, attempt, problem in (
        ("user:bob", "1.0", 1, "forbidden"),
        (ADMIN, "1.0", 1, "forbidden"),
        ("viewer:ada", "1.0", 1, "forbidden"),
        ("desktop:ada", "1.0", 1, "forbidden"),
        ("user:ada", "1.0", 2, "wrong_state"),
        ("user:ada", "1.1", 1, "wrong_state"),
        ("user:ada", "2.0", 1, "not_found"),
    ):
        pool.send(sender, requests.OpenTunnel(job, attempt, TUNNEL))
        assert (pool.answer.problem, pool.orders) == (problem, [])


@pytest.mark.parametrize(
    ("kind", "detail"),
    [
        (requests.SetAttributes, {"A": "1"}),
        (requests.GetAttribute, "A"),
        (requests.WriteToLog, "a"),
    ],
)
def test_a_desktop_speaks_only_for_its_own_live_attempts(pool, kind, detail):
    start(pool, WantIOProxy="true")
    for sender, job, attempt in (
        ("desktop:other", "1.0", 1),
        ("desktop:desk", "1.0", 2),
        ("desktop:desk", "1.1", 1),
        ("user:bob", "1.0", 1),
    ):
        assert pool.send(sender, kind(job, attempt, detail)) == [] and not pool.answer.ok
    pool.report("1.0", kind, detail)
    assert pool.answer.ok


def test_only_a_change_is_a_fact(pool):
    start(pool)
    edit = facts.JobsEdited(1, [(0, 1)], {"ChirpA": "1"})
    assert pool.report("1.0", requests.SetAttributes, {"ChirpA": "1"}) == [edit]
    assert pool.report("1.0", requests.SetAttributes, {"chirpa": "1"}) == [] and pool.answer.ok


def start_on_a_guest(pool):
    pool.founders = {ADMIN: digest_of("root")}
    pool.restart()
    pool.send(ADMIN, requests.Invite("g", digest_of("g"), 60, Terms(guest=True)))
    pool.send("invitation:g", requests.Join("desk", digest_of("desk"), PROTOCOL))
    pool.send(ADMIN, requests.AddUser("ada", digest_of("ada")))
    start(pool, WantIOProxy="true", AllowGuest="true")


def test_a_guest_cannot_set_what_any_submit_command_sets(pool, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = set()
    for command, value in itertools.product(KNOWN_COMMANDS, ("1", "true", "false", "/tmp")):
        commands = {"executable": "/bin/true", "request_gpus": 1, command: value}
        with contextlib.suppress(InputError):
            names.update(submission.from_commands(commands, 1).expand(cluster=1).ads.row(0))
    assert {"RemoteIwd", "RequireGPUs", "PrimaryUnixGroup"} < names
    start_on_a_guest(pool)
    for name, value in itertools.product(sorted(names), ('"/x"', "2", "false")):
        assert pool.report("1.0", requests.SetAttributes, {name: value}) == [], name


def test_a_guest_cannot_choose_what_the_next_attempt_runs_or_writes(pool):
    start_on_a_guest(pool)
    denied = """
        cmd Args Arguments Iwd In Out Err Requirements AllowGuest NotifyUser TransferOutputRemaps
        TransferExecutable OutputDestination ContainerImage DockerImage SoftwareEnvironment
        SoftwareDigest WantCheckpoint
    """
    for name in denied.split():
        assert pool.report("1.0", requests.SetAttributes, {name: '"x"'}) == []
        assert "on a guest machine" in pool.answer.message
    assert pool.report("1.0", requests.SetAttributes, {"Iteration": "1", "Outputs": "2"})


def test_what_a_job_has_set_counts_when_it_is_matched_again(pool):
    start(pool, Requirements="ChirpDone =!= true")
    pool.report("1.0", requests.SetAttributes, {"ChirpDone": "true"})
    pool.report("1.0", requests.Ended, requests.Stopped("its owner is back"))
    assert pool.matches == [("1.1", "desk")] and pool.finish("1.1") == []
