from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from lull.admin.failover import verdicts
from lull.admin.failover.verdicts import Survey
from lull.admin.pool.layout import Folders
from lull.admin.pool.lifecycle import Info, LocalPool
from lull.client.user_folder import UserFolder
from lull.commands import pool as pool_commands
from lull.condor import reconfig
from lull_formats.errors import LullError
from lull_services.storage.folder import ServerFolder
from lull_services.storage.standby import rules, standing
from lull_services.storage.standby.rules import Record, Standing

BEHIND = Record(3, "one", "two", "witness")
IN_SYNC = BEHIND.caught_up()


@pytest.mark.parametrize(
    ("record", "answering", "advice"),
    [
        (BEHIND, "two witness", "Start one. If it is lost for good, restore a backup."),
        (IN_SYNC, "one", "one stays closed until two or witness answers. Start either."),
        (IN_SYNC, "two", "a takeover needs witness."),
        (IN_SYNC, "two witness", "two should take over"),
        (IN_SYNC, "one two witness", "logs/guard.log"),
    ],
)
def test_the_status_names_an_outage_and_the_next_step(record, answering, advice):
    survey = Survey(record, {*answering.split()}, is_serving=False)
    said = verdicts.status(survey)
    assert said.startswith("The pool is stopped") and advice in said and not survey.is_ready


def test_the_status_of_a_pool_that_is_served():
    assert "is behind" in verdicts.status(Survey(BEHIND, {"one", "witness"}, True))
    assert "another loss" in verdicts.status(Survey(IN_SYNC, {"one", "two"}, True))
    assert Survey(IN_SYNC, {"one", "two", "witness"}, True).is_ready


def test_the_witness_grants_only_one_servers_claim():
    owns = [Standing("one", IN_SYNC, waits=True), Standing("two", IN_SYNC)]
    for first, second in (owns, reversed(owns)):
        assert rules.accepts(IN_SYNC, verdicts.claim(first), first.me)
        assert not rules.accepts(verdicts.claim(first), verdicts.claim(second), second.me)
    assert verdicts.claim(Standing("one", BEHIND)) is None


def test_an_invitation_is_outdated_by_use_a_takeover_or_another():
    def cause(held):
        return verdicts.outdated("witness", Standing("witness", BEHIND), [held])

    assert cause(BEHIND) is cause(replace(BEHIND.alone(), standby="three")) is None
    assert cause(replace(IN_SYNC, version=1)) is None
    assert "has been used" in cause(IN_SYNC)
    assert "two has taken over" in cause(IN_SYNC.taken_over())
    assert "other has been invited" in cause(BEHIND.with_witness("other"))


def test_starting_a_server_that_stays_closed_fails(monkeypatch):
    monkeypatch.setattr(pool_commands, "ending_signals", tuple)
    closed = SimpleNamespace(name="lull", is_closed=True, should_serve=True)
    with pytest.raises(LullError, match="serves nothing"):
        pool_commands.run_pool(closed, True, lambda: None)


@pytest.fixture
def standby(tmp_path, monkeypatch):
    """The folder of a standby, whose processes are taken to be running."""
    home = UserFolder(tmp_path)
    folder = ServerFolder(Folders(home.folder("lull")).server)
    standing.write(folder, Standing("two", IN_SYNC), standing.Links(1, 2, "", "secret"))
    monkeypatch.setenv("LULL_HOME", str(tmp_path))
    monkeypatch.setattr(UserFolder, "choose", lambda *_: "lull")
    monkeypatch.setattr(UserFolder, "token", lambda *_: SimpleNamespace(pool="lull"))
    monkeypatch.setattr(LocalPool, "info", lambda _: Info("https://two", "https://two/metrics", {}))


def test_the_standby_shows_no_addresses(standby):
    shown = CliRunner().invoke(pool_commands.info).output
    assert "only on the active server" in shown and "https" not in shown


def test_the_standby_takes_no_settings(standby, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["condor_reconfig"])
    with pytest.raises(SystemExit) as ended:
        reconfig.main()
    said = capsys.readouterr()
    assert ended.value.code and "not serving" in said.err and not said.out
