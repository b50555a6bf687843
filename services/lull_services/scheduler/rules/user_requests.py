"""The rules for submissions and shares: from the state and a request to facts, or to a refusal."""

import os
from collections.abc import Callable, Sequence
from typing import NamedTuple

from lull_events.model import facts, ids, requests
from lull_events.model.access import Principal
from lull_events.model.facts import Fact
from lull_events.model.reason_codes import Code
from lull_events.model.records import THROTTLES, PoolState, accounting_group
from lull_events.model.workflows import FILE
from lull_formats import classad, start_times
from lull_formats.config.shares import GROUP_NAME, ShareSettings
from lull_formats.errors import did_you_mean, excerpt, printable
from lull_formats.submit import HOLD_CODE, HOLD_REASON
from lull_formats.submit.pinning import PIN_FLAGS
from lull_formats.table import Table
from lull_formats.transfer.plans import MANIFEST, STAGED
from lull_services.scheduler.matching import limits
from lull_services.scheduler.rules import checks, pinning
from lull_services.scheduler.rules.checks import Refusal, check_jobs
from lull_services.scheduler.rules.job_policy import AT_EXIT, DURATIONS, PERIODIC
from lull_services.scheduler.workflows import admission, dependencies

_GROUP_ATTRIBUTES = ("AcctGroup", "AcctGroupUser", "AccountingGroup")
READ_BY_NAME = (
    *("JobPrio", "JobSuccessExitCode", "JobNotification", "NotifyUser"),
    *_GROUP_ATTRIBUTES,
    *THROTTLES,
    *("Cmd", "FileSystemDomain", "JobBatchName", "JobStatus", "JobUniverse", "UserLog"),
    limits.ATTRIBUTE,
    PIN_FLAGS,
    STAGED,
    MANIFEST,
    *AT_EXIT,
    *PERIODIC,
    *DURATIONS,
    *start_times.ATTRIBUTES,
)

OtherRequest = requests.Reserve | requests.Submit | requests.PublishPinning | requests.SetShare


class Groups(NamedTuple):
    """Decides who may charge which accounting group."""

    settings: ShareSettings
    unix_groups: Callable[[str], Sequence[str]]  # of a user, the primary one first


def decide(
    state: PoolState, groups: Groups, sender: Principal, request: OtherRequest
) -> list[Fact]:
    match request:
        case requests.Reserve():
            return [facts.ClusterReserved(state.last_cluster + 1, sender.name)]
        case requests.Submit():
            if request.cluster is not None and state.reserved.get(request.cluster) != sender.name:
                raise Refusal("forbidden", f"cluster {request.cluster} is not reserved for you.")
            cluster = request.cluster or state.last_cluster + 1
            return submit(state, groups, sender, request, cluster)
        case requests.PublishPinning():
            return [pinning.published(request)]
        case requests.SetShare():
            return [_set_share(groups.settings, request)]


def submit(
    state: PoolState,
    groups: Groups,
    sender: Principal,
    request: requests.Submit,
    cluster: int,
) -> list[Fact]:
    ads = request.ads.respelt(READ_BY_NAME)
    check_jobs(ads, request.environments)
    pinning.check_flags(ads)
    unix_groups = groups.unix_groups(sender.name)
    for group in groups_charged(ads):
        _check_group(groups.settings, sender, unix_groups, group)
    primary = unix_groups[0] if unix_groups else ""
    further: list[Fact] = []
    kept = (primary, request.description, checks.charges_others(sender, ads))
    if awaited := dependencies.checked(state, request.after):
        checks.check_not_skipped_early(ads)
        further.append(facts.JobsDeferred(cluster, awaited))
    if request.plan:
        admission.check(state, sender.name, ads, request.plan)
        further.append(facts.WorkflowBegan(cluster, request.plan.graph, sender.role == "admin"))
        if not ads.has("JobBatchName"):
            name = os.path.basename(classad.string_in(ads.cell(FILE, 0)))
            ads = admission.with_attributes(
                ads, {"JobBatchName": classad.quote(f"{name}+{cluster}")}
            )
    if holds := _holds_at_submission(cluster, ads):
        ads = _without_hold_reason(ads)
    return [facts.JobsSubmitted(cluster, sender.name, ads, *kept), *further, *holds]


def _holds_at_submission(cluster: int, ads: Table) -> list[Fact]:
    """A job is held at its user's request, or because its image could not be had."""
    if ads.common.get("JobStatus") != "5" and "JobStatus" not in ads.varying():
        return []
    held: dict[tuple[str, int], ids.Ranges] = {}
    step = 1 if {*ads.varying()} & {"JobStatus", "HoldReason", "HoldReasonCode"} else ads.count
    for proc in (p for p in range(0, ads.count, step) if ads.cell("JobStatus", p) == "5"):
        why = (HOLD_REASON, HOLD_CODE)
        if ads.cell("HoldReasonCode", proc) == str(Code.TransferInputError.value):
            reason = classad.string_in(ads.cell("HoldReason", proc))[:2000]
            why = (printable(reason), Code.TransferInputError.value)
        ids.append(held.setdefault(why, []), proc, proc + step)
    return [facts.JobsHeld(cluster, procs, *why) for why, procs in held.items()]


def groups_charged(ads: Table) -> set[str]:
    for name, text in ads.samples(_GROUP_ATTRIBUTES):
        if not classad.is_plain_string(text):
            raise Refusal("invalid", f"{name} must be a name in double quotes.")
    varies = not {*ads.varying()}.isdisjoint(_GROUP_ATTRIBUTES)
    return {accounting_group(ads, proc) for proc in range(ads.count if varies else 1)} - {""}


def _check_group(
    settings: ShareSettings, sender: Principal, unix_groups: Sequence[str], group: str
) -> None:
    if not GROUP_NAME.fullmatch(group):
        raise Refusal("invalid", f"{excerpt(group)} cannot be an accounting group's name.")
    if sender.role != "admin" and not settings.is_member(group, sender.name, unix_groups):
        own = [
            name for name in settings.groups if settings.is_member(name, sender.name, unix_groups)
        ]
        choices = ", ".join(dict.fromkeys([*own, *unix_groups])) or "none"
        message = f"{sender.name} is not in the accounting group {group}. Yours are: {choices}."
        raise Refusal("forbidden", message)


def _set_share(settings: ShareSettings, request: requests.SetShare) -> Fact:
    share, name = request.share, request.name
    if request.holder == "user" and share.quota is not None:
        raise Refusal("invalid", "a quota is for a group. For a user, set a floor or a ceiling.")
    if request.holder == "group":
        name = name.lower()
        if name not in settings.groups:
            advice = did_you_mean(name, settings.groups, "Add it to GROUP_NAMES.")
            raise Refusal("not_found", f"there is no group {excerpt(name)}. {advice}")
        if (share.factor, share.floor, share.ceiling) != (None, None, None):
            raise Refusal("invalid", "a group has a quota, and no factor, floor or ceiling.")
    return facts.ShareSet(request.holder, name, share, request.recent_cpus, request.total_cpu_s)


def _without_hold_reason(ads: Table) -> Table:
    """Drops the hold's reason from the ads, where it would outlast the release. The fact has it."""
    names = ("HoldReason", "HoldReasonCode")
    common = {name: text for name, text in ads.common.items() if name not in names}
    columns = {name: column for name, column in ads.columns.items() if name not in names}
    return Table(ads.count, common, columns, ads.patterns)
