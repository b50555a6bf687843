"""Leads jobs through every state with HTCondor's commands, and notes their ads on the way.

It works the same on Lull's pool and on a real HTCondor.
"""

from lull_formats import joblog
from tests.url_servers import web_server
from tests.waiting import wait_until

_PROBE = """#!/bin/sh
tr '\\0' '\\n' < /proc/$$/environ
echo "umask=$(umask)"
echo "cwd=$(pwd)"
echo "scratch_mode=$(stat -c %a "$_CONDOR_SCRATCH_DIR")"
sed 's/^/job ad: /' "$_CONDOR_JOB_AD"
sed 's/^/machine ad: /' "$_CONDOR_MACHINE_AD"
"""
_WAITER = """#!/bin/sh
[ "$1" = stubborn ] && trap '' TERM
touch "$2"
while [ ! -e end ]; do sleep 0.1; done
"""
_COMMON = "request_memory = 256\nrequest_disk = 1MB\nlog = job.log\n"


def submit(pool, text):
    pool.write("job.sub", f"{_COMMON}{text}\nqueue\n")
    return pool.run("condor_submit", "-terse", "job.sub").stdout.split()[0]


def attributes(text):
    return dict(line.split(" = ", 1) for line in text.splitlines() if " = " in line)


def ad_once(pool, command, job, condition="true"):
    def ad():
        if pool.run(command, job, "-af", condition).stdout.strip() == "true":
            return attributes(pool.run(command, job, "-long").stdout)
        return None

    return wait_until(ad)


def surroundings(pool, text=""):
    """What a job finds: its environment, its ad file and its machine's ad file."""
    pool.write("probe.sh", _PROBE)
    job = submit(pool, f"executable = probe.sh\noutput = probe.out\n{text}")
    pool.run("condor_wait", "-wait", "60", "job.log", job)
    lines = (pool.folder / "probe.out").read_text().splitlines()
    job_ad, machine_ad = (
        attributes("\n".join(line.removeprefix(mark) for line in lines if line.startswith(mark)))
        for mark in ("job ad: ", "machine ad: ")
    )
    own = (line for line in lines if not line.startswith(("job ad: ", "machine ad: ")))
    return dict(line.split("=", 1) for line in own), job_ad, machine_ad


def transfers(pool):
    """What the job log, the ad and a web server have seen of a job with files and URLs."""
    pool.write("copy.sh", "#!/bin/sh\ncat given a%20b > joined; head -c 300 joined | tee part\n")
    pool.write("given", "y" * 1000)
    with web_server() as web:
        web.files["a%20b"] = b"x" * 5000
        text = f"executable = copy.sh\ntransfer_input_files = given, {web.url}/a%20b?v=1\n"
        text += f'transfer_output_remaps = "joined = {web.url}/up"\nshould_transfer_files = YES\n'
        job = submit(pool, f"{text}output = copy.out\nlog = copy.log")
        pool.run("condor_wait", "-wait", "60", "copy.log")
    events = joblog.read_events((pool.folder / "copy.log").read_bytes())[0]
    ad = ad_once(pool, "condor_history", job)
    records = ("TransferInputStats", "TransferOutputStats", "TransferInputFileCounts")
    return {
        "events": [one.headline if one.code == 40 else one.code for one in events if one.code != 6],
        "bytes": [line for line in events[-1].text.splitlines() if "Bytes" in line],
        "requests": [(method, path) for method, path, _ in web.requests],
        "uploaded": web.files["up"],
        **{name: ad[name] for name in ("BytesRecvd", "BytesSent")},
        **{name: attributes(ad[name][2:-2].replace("; ", "\n")) for name in records},
    }


def ads_by_state(pool):
    pool.write("wait.sh", _WAITER)
    pool.write("die.sh", "#!/bin/sh\nkill -USR1 $$\n")
    gone = pool.write("gone.txt", "")
    pool.write("default.sub", "executable = /bin/true\nhold = true\nqueue\n")
    plain = pool.run("condor_submit", "-terse", "default.sub").stdout.split()[0]
    ends = {
        "exited": "shell = exit 3",
        "signalled": "executable = die.sh",
        "transferred": "shell = echo 1 > made\nshould_transfer_files = YES\noutput = t.out",
        "retried": "executable = /bin/false\nmax_retries = 1",
    }
    others = {name: submit(pool, text) for name, text in ends.items()}
    by_rule = submit(pool, "executable = /bin/false\non_exit_hold = true\non_exit_hold_subcode = 7")
    unstartable = submit(
        pool,
        "executable = /bin/true\ninput = gone.txt\nrequirements = MY.Go",
    )
    gone.unlink()
    pool.run("condor_qedit", unstartable, "Go", "true")
    on_hold = submit(pool, "executable = /bin/true\nhold = true")
    ads = dict(_one_jobs_life(pool))
    ads["with no request"] = ad_once(pool, "condor_q", plain)
    ads["submitted on hold"] = ad_once(pool, "condor_q", on_hold)
    ads["held by its rule"] = ad_once(pool, "condor_q", by_rule, "JobStatus == 5")
    ads["held at its start"] = ad_once(pool, "condor_q", unstartable, "JobStatus == 5")
    pool.run("condor_rm", by_rule, on_hold, unstartable, plain)
    ads["history: removed while held"] = ad_once(pool, "condor_history", by_rule)
    ads["history: never ran"] = ad_once(pool, "condor_history", on_hold)
    return ads | {
        f"history: {name}": ad_once(pool, "condor_history", job) for name, job in others.items()
    }


def _one_jobs_life(pool):
    job = submit(
        pool, "executable = wait.sh\narguments = plain on\n+Go = false\nrequirements = MY.Go"
    )

    def start():
        (pool.folder / "on").unlink(missing_ok=True)
        pool.run("condor_qedit", job, "Go", "true")
        wait_until((pool.folder / "on").exists)

    def once(condition):
        return ad_once(pool, "condor_q", job, condition)

    gone = "isUndefined(RemoteHost)"
    yield "idle", once("JobStatus == 1")
    pool.run("condor_qedit", job, "Colour", '"red"')
    yield "edited", once('Colour == "red"')
    start()
    yield "running", once("NumJobStarts == 1")
    pool.run("condor_hold", job)
    yield "held", once(f"JobStatus == 5 && {gone}")
    pool.run("condor_qedit", job, "Go", "false")
    pool.run("condor_release", job)
    yield "released", once("JobStatus == 1")
    start()
    once("NumJobStarts == 2")
    pool.run("condor_qedit", job, "Go", "false")
    pool.run("condor_vacate_job", job)
    yield "evicted", once(f"JobStatus == 1 && {gone}")
    pool.run("condor_qedit", job, "Arguments", '"stubborn on"')
    start()
    once("NumJobStarts == 3")
    pool.run("condor_rm", job)
    yield "removed", once("JobStatus == 3")
    (pool.folder / "end").touch()
    yield "history: removed while running", ad_once(pool, "condor_history", job)
