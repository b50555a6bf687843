"""Submitting a workflow."""

from collections.abc import Sequence

from msgspec.structs import replace

from lull import submitting
from lull.cluster import Cluster
from lull.session import Session
from lull.workflows import files
from lull.workflows.files import DagOptions, Prepared
from lull_events import workflows
from lull_formats import classad


def start(
    session: Session, dag: Prepared, options: DagOptions, after: Sequence[str] = ()
) -> Cluster:
    ads = submitting.in_this_domain(session, dag.request.ads)
    submitting.create_logs(ads)
    cluster = submitting.send(session, replace(dag.request, ads=ads), after, session.notify)
    if options.force or options.rescue:
        files.put_rescues_aside(classad.string_in(ads.cell(workflows.FILE, 0)), dag.rescue)
    return cluster
