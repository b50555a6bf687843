"""What a submit description would queue, as cluster 1."""

from lull_formats import classad, words
from lull_formats.submit import Submission, argv_of


def jobs(submission: Submission) -> list[dict[str, object]]:
    return [
        {
            "ad": _ad(submission, proc),
            "argv": argv_of(classad.parse_attributes(submission.ads.row(proc))),
            "env": submission.environments.row(proc),
        }
        for proc in range(submission.ads.count)
    ]


def text(submission: Submission) -> str:
    return "\n".join(ad_text(submission, proc) for proc in range(submission.ads.count))


def ad_text(submission: Submission, proc: int, cluster: int = 1) -> str:
    return "".join(f"{name} = {value}\n" for name, value in _ad(submission, proc, cluster).items())


def _ad(submission: Submission, proc: int, cluster: int = 1) -> dict[str, str]:
    """With the job's environment, in the syntax of `condor_q -long`."""
    environment = classad.quote(words.join_environment(submission.environments.row(proc)))
    ad = {"ClusterId": str(cluster), "ProcId": str(proc), "Environment": environment}
    ad |= submission.ads.row(proc)
    return {name: classad.unparse(classad.parse(value).tree, "old") for name, value in ad.items()}
