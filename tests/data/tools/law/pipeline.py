import os
import subprocess

import law

law.contrib.load("htcondor")

FOLDER = os.path.dirname(os.environ["STEP"])


class Steps(law.htcondor.HTCondorWorkflow):
    poll_interval = law.DurationParameter(default=1 / 60, unit="m", significant=False)
    retries = 0

    def htcondor_output_directory(self):
        return law.LocalDirectoryTarget(f"{FOLDER}/{self.task_family}")

    def htcondor_use_local_scheduler(self):
        return True

    def htcondor_job_config(self, config, job_num, branches):
        config.custom_content.append(("getenv", "true"))
        return config

    def output(self):
        return law.LocalFileTarget(f"{FOLDER}/{self.branch_data[0]}.txt")

    def run(self):
        printed = subprocess.check_output([os.environ["STEP"], *self.branch_data], cwd=FOLDER)
        self.output().dump(printed.decode(), formatter="text")


class First(Steps):
    def create_branch_map(self):
        return {0: ["a"], 1: ["b"]}


class Last(Steps):
    def create_branch_map(self):
        return {0: ["c", "a.txt", "b.txt"]}

    def workflow_requires(self):
        return {"first": First.req(self)}
