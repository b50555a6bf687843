"""What a submission adds for jobs that take no slot: local ones, and those that are up to date."""

import os
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from lull_events.model.records import MachineRecord
from lull_formats import classad, slotless
from lull_formats.classad import Ad, lookup_string
from lull_formats.errors import InputError
from lull_formats.paths import NOWHERE
from lull_formats.table import Table
from lull_formats.transfer import plans

ATTRIBUTES = ("JobUniverse", slotless.NOOP, slotless.UP_TO_DATE)  # that `needs_no_files` reads
_LOCAL = slotless.LOCAL_UNIVERSES.values()
_VANILLA = "or use universe = vanilla."


def needs_no_files(ads: Table, proc: int) -> bool:
    """Whether the job works in place or never starts, whatever it says about transfer."""
    is_skipped = "true" in (ads.cell(slotless.NOOP, proc), ads.cell(slotless.UP_TO_DATE, proc))
    return is_skipped or ads.cell("JobUniverse", proc) in _LOCAL


def with_submit_host(ads: Table, host: str, machines: Callable[[], list[MachineRecord]]) -> Table:
    """Names the machine on which local jobs run. Refuses them if it has no worker for that."""
    if not any(name == "JobUniverse" and text in _LOCAL for name, text in ads.samples()):
        return ads
    if not any(one.ad.get(slotless.LOCAL_HOST) == classad.quote(host) for one in machines()):
        cause = f"a local or scheduler job runs on {host}, and no worker there runs jobs"
        raise InputError(cause, f"Submit it on one of the pool's desktops, {_VANILLA}")
    if plans.is_unmanaged(ads):
        cause = f"a local or scheduler job runs as you on {host}, which the pool does not manage"
        raise InputError(cause, f"Submit it on a managed desktop, {_VANILLA}")
    return replace(ads, common=ads.common | {slotless.SUBMIT_HOST: classad.quote(host)})


def with_up_to_date_marked(ads: Table) -> Table:
    """Carries out skip_if_dataflow."""
    if not ads.has("SkipIfDataflow"):
        return ads
    jobs = (classad.LazyAd(ads.row(proc)) for proc in range(ads.count))
    marks = ["true" if _is_up_to_date(job) else None for job in jobs]
    return replace(ads, columns=ads.columns | {slotless.UP_TO_DATE: marks}) if any(marks) else ads


def _is_up_to_date(job: Ad) -> bool:
    """Whether all its named outputs are newer than all its inputs. In any doubt, the job runs."""
    names = plans.names_in("transferoutput", job)
    has_urls = plans.input_urls(job) or plans.output_urls(job)
    if classad.lookup("skipifdataflow", job) is not True or not names or has_urls:
        return False
    to, keeps_paths = plans.Destination.of(job), classad.lookup("preserverelativepaths", job)
    arriving = [plans.arriving_name(name, keeps_paths is True) for name in names]
    outputs = [os.path.join(to.folder, to.remaps.get(name, name)) for name in arriving if name]
    given = (lookup_string("cmd", job), lookup_string("in", job), *plans.inputs_named(job))
    inputs = [os.path.join(lookup_string("iwd", job), one) for one in given if one != NOWHERE]
    try:
        return all(arriving) and min(_times(outputs)) > max(_times(inputs))
    except (OSError, ValueError):
        return False


def _times(paths: list[str]) -> Iterator[int]:
    for path in paths:
        yield os.stat(path).st_mtime_ns
        for parent, folders, files in os.walk(path):
            yield from (os.stat(os.path.join(parent, n)).st_mtime_ns for n in (*folders, *files))
