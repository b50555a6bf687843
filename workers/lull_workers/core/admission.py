"""Whether a desktop accepts a job, and the environment that the job then gets."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from lull_events.model import ads, orders
from lull_formats import classad, cross_platform, policy, resources, slotless, software
from lull_formats.classad import Ad
from lull_formats.errors import InputError
from lull_formats.submit import MEMORY_IS_DEFAULT, Launch, isolation
from lull_formats.submit.match_time import Expansion
from lull_formats.submit.pinning import PIN_FLAGS
from lull_formats.transfer import urls
from lull_formats.transfer.plans import Sandbox, input_urls, is_sandboxed, names_in
from lull_pinning import compact, cpu_grant
from lull_pinning.errors import PinningError
from lull_pinning.masks import members
from lull_pinning.simulation import simulate
from lull_workers.base.protocol import Assignment, CheckpointSpec
from lull_workers.core import gpus

UNTRIED = "CRIU has not been tried yet"
UNPROBED = {"HasCheckpointing": "false", "CheckpointTrouble": classad.quote(UNTRIED)}
_THREAD_LIMITS = (
    *("CUBACORES", "GOMAXPROCS", "JULIA_NUM_THREADS", "MKL_NUM_THREADS", "NUMEXPR_NUM_THREADS"),
    *("OMP_NUM_THREADS", "OMP_THREAD_LIMIT", "OPENBLAS_NUM_THREADS", "PYTHON_CPU_COUNT"),
    *("ROOT_MAX_THREADS", "TF_LOOP_PARALLEL_ITERATIONS", "TF_NUM_THREADS"),
)


def with_owner_noted(order: orders.Order, is_owner: Callable[[str], bool]) -> orders.Order:
    """Says in a local job's ad whether its user is the desktop's owner, whatever the ad claims."""
    if not (isinstance(order, orders.StartJob) and order.slot >= slotless.FIRST_LOCAL_SLOT):
        return order
    by_owner = is_owner(classad.string_in(order.ad.get("Owner")))
    return replace(order, ad=ads.with_texts(order.ad, {slotless.BY_OWNER: by_owner}))


def objection(machine: Ad, job: Ad, together: Sequence[Assignment], now_s: int) -> str | None:
    """Why the job may not start. `together` has its assignment and those of the jobs here."""
    if together[0].slot >= slotless.FIRST_LOCAL_SLOT:
        return None
    if not policy.admits(machine, job, now_s):
        return f"the desktop refuses it: {policy.refusal(machine, job, now_s)}"
    if wants_images(job) and why_immovable(job, machine) == UNTRIED:
        return "the desktop is still finding out whether CRIU works"
    needed = {"cpus": sum(a.cpus for a in together), "memory": sum(a.memory_mb for a in together)}
    for name, amount in needed.items():
        if amount > (policy.amount(name, machine, None, now_s) or 0):
            return "the desktop has no room for it"
    if wanted := {cpu for mask in together[0].masks for cpu in mask}:
        usable = cpu_grant.cpus_of(str(classad.lookup("cputopology", machine)))
        taken = {cpu for other in together[1:] for mask in other.masks for cpu in mask}
        if not wanted <= set(members(usable)) - taken:
            return "the CPUs that it was to be pinned to are not free"
    return None


def assignment(order: orders.StartJob, job: Ad, machine: Ad) -> Assignment:
    """Assigns the job its slot and resources. Raises InputError."""
    if order.slot >= slotless.FIRST_LOCAL_SLOT:
        return _local_assignment(order, job, machine)
    masks = []
    if order.pinned:
        try:
            placement = simulate(compact.read(order.pinned), cpu_grant.job_args(_pin_flags(order)))
        except PinningError as error:
            raise InputError(str(error).removesuffix(".")) from error
        masks = [members(mask) for mask in placement.masks]
    place = (order.slot, order.cpus, order.memory_mb)
    is_movable = wants_images(job) and not why_immovable(job, machine)
    if order.resume:  # whatever has been edited since
        is_movable = order.resume.is_image
    return Assignment(
        order.job,
        order.attempt,
        *place,
        order.ad,
        masks,
        is_movable,
        order.disk_kb,
        gpus=order.gpus,
    )


def _local_assignment(order: orders.StartJob, job: Ad, machine: Ad) -> Assignment:
    """A local job may use the whole machine, or else the memory that it has asked for."""
    cpus, memory_mb = (policy.amount(f"detected{n}", machine, None, 0) for n in ("cpus", "memory"))
    if order.ad.get(MEMORY_IS_DEFAULT) != "true":
        memory_mb = policy.amount("requestmemory", job, machine, 0)
    return Assignment(order.job, order.attempt, order.slot, cpus or 1, memory_mb or 128, order.ad)


def wants_images(job: Ad) -> bool:
    """Whether the job is checkpointed by CRIU. A program that saves its own state is not."""
    is_wanted = "wantcheckpoint" in job and classad.lookup("wantcheckpoint", job) is True
    return is_wanted and "successcheckpointexitcode" not in job


def why_immovable(job: Ad, machine: Ad) -> str | None:
    if PIN_FLAGS.lower() in job:
        return "its tasks are pinned to this machine's CPUs"
    if software.is_in_container(job):
        return "it runs in a container"
    if isolation.isolation_of(job) != isolation.NONE:
        return "it has a network, mounts, a group or a key of its own"
    if classad.lookup("hascheckpointing", machine) is not True:
        return str(classad.lookup("checkpointtrouble", machine))
    return None


def checkpointing(order: orders.StartJob, job: Ad, is_movable: bool) -> CheckpointSpec | None:
    """How the job is checkpointed. The launcher adds the machine's CRIU and folder."""
    if is_movable:
        return CheckpointSpec(resume=order.resume)
    if "successcheckpointexitcode" not in job:
        return None
    code = classad.lookup("successcheckpointexitcode", job)
    names = names_in("transfercheckpoint", job) or None
    return CheckpointSpec(
        exit_code=code if type(code) is int else 256, names=names, resume=order.resume
    )


def _pin_flags(order: orders.StartJob) -> str:
    return classad.string_in(order.ad.get(PIN_FLAGS))


def launch(
    order: orders.StartJob, job: Ad, machine: Ad, now_s: int
) -> tuple[Launch, dict[str, str]]:
    """How the job starts on this machine, and its environment. Raises InputError."""
    expansion = Expansion(job, machine, now_s)
    threads = cpu_grant.job_step(_pin_flags(order)).cpus_per_task if order.pinned else order.cpus
    opsys = str(classad.lookup("opsys", machine))
    how = Launch.of
    if is_sandboxed(job, machine):
        how = Launch.in_sandbox
        names = [*(one.name for one in Sandbox.of(job).inputs), *map(urls.name_of, input_urls(job))]
        cross_platform.require_distinct(dict.fromkeys(names), opsys)
    given = {n: text for n, text in order.environment.items() if not n.startswith(urls.SECRET)}
    own = cross_platform.usable_variables(expansion.of_environment(given), opsys)
    limits = dict.fromkeys(_THREAD_LIMITS, str(threads)) if threads else {}  # a local job has none
    if "OMP_NUM_THREADS" in own:
        limits.pop("OMP_THREAD_LIMIT", None)  # which would overrule it
    # On Windows the supervisor adds the machine's own variables, without which little starts.
    # A container has its image's PATH.
    has_path = opsys == "WINDOWS" or software.is_in_container(job)
    return how(expansion.of_ad()), {
        **({} if has_path else {"PATH": "/usr/local/bin:/usr/bin:/bin"}),
        **limits,
        **own,
        **gpus.variables(order.gpus, machine, opsys),
        **{
            f"_CONDOR_Assigned{name}": units
            for name, units in resources.units_by_resource(order.resources).items()
        },
        "BATCH_SYSTEM": "HTCondor",  # by which tools know that these variables are there
        "_CONDOR_JOB_PIDS": "",
        "_CONDOR_SLOT": f"slot{order.slot}",
        "LULL_JOB": order.job,
        "LULL_MACHINE": str(classad.lookup("machine", machine)),
    }
