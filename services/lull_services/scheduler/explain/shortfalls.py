"""Says which of a job's GPUs, own resources or ports a machine lacks."""

from lull_formats import classad, resources
from lull_formats.classad import Ad
from lull_formats.clauses import MOST_CLAUSES, shortened, split
from lull_formats.resources import Claim, Inventory
from lull_services.scheduler.explain.exclusions import Exclusion
from lull_services.scheduler.matching.clauses import Clause
from lull_services.scheduler.matching.offers import Offer


def shortfall(job: Ad, offer: Offer) -> str:
    """What the machine lacks even without other jobs. Empty if it lacks nothing."""
    if resources.ports_of(job) is None:
        return f"one of the job's {resources.SERVICES} has no valid port"
    for claim in offer.claims_of(job) or ():
        if claim.is_met_by(offer.total.stock):
            continue
        if claim.resource == resources.GPUS and len(claim.units) < len(offer.inventory.gpus):
            return _about_gpus(job, offer, claim)
        has = sum(claim.taken_from(offer.total.stock).values())
        return f"the job needs {in_words(claim, offer.inventory)}, and the machine has {has}"
    return ""


def in_words(claim: Claim, inventory: Inventory) -> str:
    if claim.resource == resources.PORT:
        return f"port {claim.units[0]}"
    if claim.resource == resources.GPUS:
        suiting = "suitable " * (len(claim.units) < len(inventory.gpus))
        return f"{claim.amount} {suiting}GPU{'s' * (claim.amount > 1)}"
    return f"{claim.amount} of {inventory.names.get(claim.resource, claim.resource)}"


def _about_gpus(job: Ad, offer: Offer, claim: Claim) -> str:
    """Names the first condition that an unsuitable GPU fails."""
    gpus, machine = offer.inventory.gpus, offer.ad_for_jobs
    unsuitable = [gpu for name, gpu in gpus.items() if name not in claim.units]
    start = f"only {len(claim.units)} of the machine's" if claim.units else "none of the machine's"
    start += f" GPUs suit{'s' * (len(claim.units) < 2)} the job"
    if all(gpu.keys() == {"id"} for gpu in unsuitable):
        return f"{start}: its worker could not read their properties from NVIDIA's driver"
    nodes = [node for condition in resources.gpu_conditions(job) for node in split(condition.tree)]
    for node in nodes[:MOST_CLAUSES]:
        clause = Clause(classad.compile_tree(node), is_permanent=True)
        exclusion = Exclusion(clause, job, offer.now_s)
        for gpu in unsuitable:
            if not clause.holds(resources.with_gpu(job, gpu), machine, offer.now_s):
                exclusion.add(gpu, 1)
        if exclusion.machines:
            text = f"{start}, which demands {shortened(classad.unparse(node))}"
            return f"{text}: {detail}" if (detail := exclusion.detail()) else text
    return start
