import os
import subprocess

from toil.common import Toil
from toil.job import Job


def step(name, *inputs):
    folder = os.path.dirname(os.environ["STEP"])
    with open(f"{folder}/{name}.txt", "w") as output:
        subprocess.run([os.environ["STEP"], name, *inputs], stdout=output, check=True)
    return output.name


if __name__ == "__main__":
    root = Job()
    first = [root.addChildFn(step, name) for name in "ab"]
    root.addFollowOnFn(step, "c", *(job.rv() for job in first))
    with Toil(Job.Runner.getDefaultArgumentParser().parse_args()) as toil:
        toil.start(root)
