"""How facts change the users' and the groups' accounts. It is a part of `state.apply`."""

from msgspec.structs import asdict, replace

from lull_events.model import facts
from lull_events.model.accounts import LEAST_RECENT_CPUS, Account
from lull_events.model.records import Attempt, ClusterRecord, JobRecord, PoolState


def apply(state: PoolState, fact: facts.ShareFact, at_ms: int) -> None:
    if isinstance(fact, facts.HalfLifeSet):
        for account in (*state.users.values(), *state.groups.values()):
            account.advance(at_ms, state.half_life_s)
        state.half_life_s = fact.seconds
        return
    accounts = state.users if fact.holder == "user" else state.groups
    account = _up_to_date(state, accounts, fact.name, at_ms)
    given = {name: value or None for name, value in asdict(fact.share).items() if value is not None}
    account.share = replace(account.share, **given)
    if fact.recent_cpus is not None:
        account.recent_cpus = max(fact.recent_cpus, LEAST_RECENT_CPUS)
    if fact.total_cpu_s is not None:
        account.total_cpu_s = fact.total_cpu_s


def charge(state: PoolState, cluster: ClusterRecord, before: JobRecord, after: JobRecord) -> None:
    held_before, running_before = _cpus(before.attempt)
    held, running = _cpus(after.attempt)
    if (held, running) == (held_before, running_before):
        return
    user, group = cluster.charged_user(proc := after.proc), cluster.accounting_group(proc)
    for accounts, name in ((state.users, user), (state.groups, group)):
        account = _up_to_date(state, accounts, name, after.changed_ms)
        account.held_cpus += held - held_before
        account.running_cpus += running - running_before
        account.last_used_ms = after.changed_ms
        if not held_before:
            account.last_match = after.position


def _cpus(attempt: Attempt | None) -> tuple[int, int]:
    return (attempt.cpus, 0 if attempt.paused else attempt.cpus) if attempt else (0, 0)


def _up_to_date(state: PoolState, accounts: dict[str, Account], name: str, at_ms: int) -> Account:
    account = accounts.get(name) or accounts.setdefault(name, Account(at_ms, at_ms))
    account.advance(at_ms, state.half_life_s)
    return account
