"""Container jobs in a personal pool, with real Apptainer and a real registry."""

import os
import re
import shutil
from pathlib import Path

import psutil
import pytest

from tests import containers
from tests.system.site import command_line
from tests.waiting import wait_until

pytestmark = pytest.mark.timeout(400)  # the first test fetches Apptainer


@pytest.fixture(scope="module")
def running(module_site):
    site = module_site
    site.environ |= {
        "XDG_CACHE_HOME": str(site.folder.parent / "cache"),
        "APPTAINER_CONFIGDIR": str(site.folder.parent / "apptainer"),
        "APPTAINER_CACHEDIR": str(site.folder.parent / "apptainer"),
    }
    containers.image_folder(site.folder / "folder")
    containers.run_apptainer("build", site.folder / "image.sif", site.folder / "folder")
    containers.oci_archive(site.folder / "folder", site.folder / "image.tar", Entrypoint=["hello"])
    site.up(
        f"APPTAINER = {containers.apptainer()}\n",
        desk1="NUM_CPUS = 2",
        bare="NUM_CPUS = 2\nAPPTAINER = /bin/false",
    )
    wait_until(lambda: all("HasContainer" in ad for ad in site.json("status")))
    return site


@pytest.fixture
def lab(running):
    yield running
    running.empty_queue()


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with containers.registry(tmp_path_factory.mktemp("open") / "registry") as started:
        yield started


def submit(site, lines, count=1):
    (site.folder / "0.out").unlink(missing_ok=True)
    return site.submit(f"output = $(Process).out\nerror = $(Process).err\n{lines}\nqueue {count}\n")


def ads_of(site, *words):
    return [job["ad"] for job in site.json(*words)]


def ended(site, cluster):
    """The jobs' ads, once they have left the queue."""

    def has_left():
        ads = ads_of(site, "q", cluster)
        assert not any(ad["JobStatus"] == 5 for ad in ads), ads[0].get("HoldReason")
        return not ads

    wait_until(has_left, 120)
    return ads_of(site, "history", cluster)


def output_of(site, lines):
    (ad,) = ended(site, submit(site, lines))
    assert (site.folder / "0.err").read_text() == ""
    assert ad["ExitCode"] == 0
    return (site.folder / "0.out").read_text()


def hold_reason(site, cluster):
    return wait_until(lambda: ads_of(site, "q", cluster)[0].get("HoldReason"), 120)


def processes_of(job):
    def is_its(process):
        try:
            return job in (process.environ().get(f"{p}LULL_JOB") for p in ("", "APPTAINERENV_"))
        except psutil.Error:
            return False

    return [process for process in psutil.process_iter() if is_its(process)]


def test_desktops_advertise_what_a_trial_showed(lab):
    ads = {ad["Machine"]: ad for ad in lab.json("status")}
    assert ads["desk1"]["HasContainer"] and ads["desk1"]["HasSIF"] and ads["desk1"]["HasDocker"]
    assert ads["desk1"]["SingularityVersion"].startswith("apptainer version")
    assert ads["bare"]["HasContainer"] is False
    assert "in a trial" in ads["bare"]["ContainerTrouble"]


@pytest.mark.parametrize("transfer", ["YES", "NO"])
@pytest.mark.parametrize("image", ["image.sif", "folder", "image.tar", "oci-archive:image.tar"])
def test_each_kind_of_image_runs_with_the_jobs_files(lab, image, transfer):
    lab.write("job.sh", "#!/bin/sh\ncat /version data -\necho made > result\n")
    lab.write("data", "data\n"), lab.write("in", "in\n"), lab.write("result", "")
    lines = f"container_image = {image}\nexecutable = job.sh\ninput = in\n"
    lines += f"should_transfer_files = {transfer}\n"
    lines += "transfer_input_files = data" * (transfer == "YES")
    assert output_of(lab, lines) == "1\ndata\nin\n"
    assert (lab.folder / "result").read_text() == "made\n"


def test_an_image_that_is_not_transferred_is_read_on_the_desktop(lab):
    for version in "12":  # the second has the same name, and must not be taken from the cache
        folder = containers.image_folder(lab.folder / f"v{version}", version)
        containers.run_apptainer("build", "--force", lab.folder / "kept.sif", folder)
        lines = "container_image = kept.sif\ntransfer_container = false\nshell = cat /version"
        assert output_of(lab, lines) == f"{version}\n"


@pytest.mark.parametrize(
    ("script", "result"),
    [
        ("exit 255", {"ExitCode": 255}),  # which is also how Apptainer fails
        ("exit 127", {"ExitCode": 127}),
        ("exit 139", {"ExitCode": 139}),
        ("kill -SEGV $$", {"ExitSignal": 11, "ExitBySignal": True}),
    ],
)
def test_the_result_is_the_programs_own(lab, script, result):
    lab.write("end.sh", f"#!/bin/sh\necho said >&2\n{script}\n")
    (ad,) = ended(lab, submit(lab, "container_image = image.sif\nexecutable = end.sh"))
    assert {name: ad.get(name) for name in result} == result
    assert (lab.folder / "0.err").read_text() == "said\n"


def test_arguments_and_variables_stay_text(lab):
    lab.write("show.sh", '#!/bin/sh\nprintf "%s|" "$@" "$A" "$APPTAINER_PWD"\n')
    lines = "container_image = image.tar\nexecutable = show.sh\n"
    lines += "arguments = \"'a b' `id` $(DOLLAR)HOME ''\"\n"
    lines += "environment = \"A='$(DOLLAR)(id) ''x'' `id`' APPTAINER_PWD=/nowhere\""
    assert output_of(lab, lines) == "a b|`id`|$HOME||$(id) 'x' `id`|/nowhere|"


def test_the_images_path_holds_unless_the_job_sets_one(lab):
    lines = "container_image = image.tar\nshell = echo $PATH $FROM_IMAGE $LULL_HOME\n"
    assert output_of(lab, f"{lines}getenv = true").split()[1:] == ["yes", str(lab.home)]
    assert (lab.folder / "0.out").read_text().startswith("/opt/bin:/bin")
    assert output_of(lab, f"{lines}environment = PATH=/mine:/bin") == "/mine:/bin yes\n"


@pytest.mark.parametrize(
    ("lines", "printed"),
    [
        ("universe = container\ncontainer_image = {}\narguments = you", "hello you"),
        ("container_image = {}", "hello world"),
        ("container_image = {}\nexecutable = /bin/echo\narguments = a", "a"),
        ("container_image = {}\nexecutable = hello\narguments = a", "hello a"),
        ("universe = docker\ndocker_image = {}\nexecutable = /bin/echo", "hello /bin/echo"),
        (
            "universe = docker\ndocker_image = {}\nexecutable = /bin/echo\narguments = a\n"
            "docker_override_entrypoint = true",
            "a",
        ),
        ('+SingularityImage = "{}"\nshell = cat /version', "1"),
        (
            "container_image = {}\ncontainer_target_dir = /srv\nshell = pwd; ls folder/opt",
            "/srv bin",
        ),
        ("docker_image = {}\ndocker_network_type = none\nshell = grep -c : /proc/net/dev", "1"),
    ],
)
def test_htcondors_commands(lab, registry, lines, printed):
    url = registry.push("entry", lab.folder / "folder", Entrypoint=["hello"], Cmd=["world"])
    assert output_of(lab, lines.format(url)).split() == printed.split()


def test_an_image_needs_no_shell(lab):
    folder = containers.image_folder(lab.folder / "shell-less")
    (folder / "bin/sh").unlink()
    containers.oci_archive(folder, lab.folder / "shell-less.tar", Entrypoint=["/bin/echo", "ran"])
    assert output_of(lab, "container_image = shell-less.tar") == "ran\n"


def test_a_tag_is_resolved_once_for_a_cluster_and_an_image_is_pulled_once(lab, registry, tmp_path):
    url = registry.push("moving", containers.image_folder(tmp_path / "old", "old"))
    lines = f"container_image = {url}\nshell = cat /version\n"
    first = submit(lab, f"{lines}hold = true", count=3)
    downloads = registry.downloads_from("moving")
    assert downloads and output_of(lab, lines) == "old\n"
    assert registry.downloads_from("moving") == downloads

    registry.push("moving", containers.image_folder(tmp_path / "new", "new"))
    assert output_of(lab, lines) == "new\n"
    lab.run("condor_release", first)
    ads = ended(lab, first)
    assert [(lab.folder / f"{n}.out").read_text() for n in range(3)] == ["old\n"] * 3
    (digest,) = {ad["SoftwareDigest"] for ad in ads}
    assert len(list(lab.home.rglob(f"{digest[:24]}/root"))) == 1
    assert "is not the software that cluster" in lab.run("lull", "rerun", first).stderr


def test_a_registry_with_a_password(lab, tmp_path, monkeypatch):
    with containers.registry(tmp_path / "registry", with_password=True) as closed:
        login = {"USERNAME": containers.USER, "PASSWORD": containers.PASSWORD}
        login = {f"APPTAINER_DOCKER_{name}": text for name, text in login.items()}
        docker, oras = (
            closed.push("lab/app", lab.folder / "folder"),
            f"oras://{closed.address}/lab/image:1",
        )
        containers.run_apptainer("push", "--no-https", lab.folder / "image.sif", oras, **login)
        for url in (docker, oras):
            cluster = submit(lab, f"container_image = {url}\nshell = cat /version")
            assert re.search("(?i)unauthorized|authentication required", hold_reason(lab, cluster))
        monkeypatch.setattr(lab, "environ", lab.environ | login)
        for url in (docker, oras):
            assert output_of(lab, f"container_image = {url}\nshell = cat /version") == "1\n"
    assert containers.PASSWORD not in lab.run("lull", "events", "--json").stdout


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("container_image = absent.sif\nshell = true", "No such file or directory"),
        ("container_image = docker://{}/absent\nshell = true", "manifest unknown"),
        ("container_image = job.sub\nshell = true", "neither a SIF image nor"),
        ("container_image = cut.sif\nshell = true", "Failed to get the container image"),
        ("container_image = image.sif\nexecutable = /bin/bash", "execute '/bin/bash' in the cont"),
        ("container_image = image.sif\nexecutable = bash.sh", "its interpreter or loader is not"),
        ("container_image = image.sif\nexecutable = /version", "not an executable program"),
        (
            "container_image = image.sif\nshell = true\nenvironment = APPTAINER_BIND=/absent",
            "Failed to start the container: FATAL",
        ),
    ],
)
def test_a_job_that_cannot_start_is_held_with_the_cause(lab, registry, lines, cause):
    lab.write("bash.sh", "#!/bin/bash\n")
    (lab.folder / "cut.sif").write_bytes((lab.folder / "image.sif").read_bytes()[:100_000])
    cluster = submit(lab, lines.format(registry.address))
    assert cause in hold_reason(lab, cluster)
    assert "ExitCode" not in ads_of(lab, "q", cluster)[0]


def test_a_held_job_runs_once_its_image_is_there(lab):
    cluster = submit(lab, "container_image = late.sif\nshell = cat /version")
    assert ads_of(lab, "q", cluster)[0]["HoldReasonCode"] == 13
    shutil.copy(lab.folder / "image.sif", lab.folder / "late.sif")
    lab.run("condor_release", cluster)
    assert ended(lab, cluster)[0]["ExitCode"] == 0


def test_the_image_cannot_be_edited(lab):
    cluster = submit(lab, "container_image = image.sif\nshell = true\nhold = true")
    refused = lab.run("condor_qedit", cluster, "ContainerImage", '"other.sif"', status=1)
    assert "cannot be changed" in refused.stderr


@pytest.mark.cgroups
def test_a_container_is_frozen_billed_signalled_once_and_leaves_nothing(lab):
    script = "trap 'echo term >> got' TERM; setsid sleep 900 & echo > /tmp/left-by-a-container\n"
    script += "echo > started; while [ ! -s got ]; do :; done; sleep 1; exit 85\n"
    lab.write("busy.sh", f"#!/bin/sh\n{script}")
    mounts = Path("/proc/mounts").read_text()
    cluster = submit(lab, "container_image = image.sif\nexecutable = busy.sh")
    wait_until((lab.folder / "started").exists, 120)
    (program,) = (p for p in processes_of(f"{cluster}.0") if "busy.sh" in command_line(p)[-1][-7:])
    wait_until(lambda: sum(program.cpu_times()[:2]) > 0.3)
    scratch = Path(program.environ()["_CONDOR_SCRATCH_DIR"])

    lab.run("lull", "owner", "pause")
    try:
        wait_until(lambda: ads_of(lab, "q", cluster)[0]["JobStatus"] == 7)
        used = program.cpu_times()
        lab.run("lull", "q")
        assert program.cpu_times() == used
    finally:
        lab.run("lull", "owner", "resume")
    wait_until(lambda: program.cpu_times() != used)

    lab.run("condor_rm", cluster)
    (ad,) = ended(lab, cluster)
    assert (lab.folder / "got").read_text() == "term\n"
    assert ad["RemoteUserCpu"] + ad["RemoteSysCpu"] >= 0.3
    wait_until(lambda: not scratch.exists())
    assert processes_of(f"{cluster}.0") == []
    assert not os.path.exists("/tmp/left-by-a-container")
    assert set(Path("/proc/mounts").read_text().split("\n")) <= set(mounts.split("\n"))


def test_the_unpacking_of_an_image_is_not_taken_for_the_jobs_memory(lab):
    folder = containers.image_folder(lab.folder / "large")
    for number in range(150):
        (folder / f"file{number}").write_bytes(bytes([number + 1]) * 2**20)
    containers.run_apptainer("build", lab.folder / "large.sif", folder)
    (ad,) = ended(lab, submit(lab, "container_image = large.sif\nshell = true"))
    assert ad["ResidentSetSize"] < 100 * 1024


@pytest.mark.cgroups
def test_a_container_is_held_to_its_memory(lab):
    lines = "container_image = image.sif\nrequest_memory = 64\n"
    lines += "shell = x=y; for i in `seq 28`; do x=$x$x; done; sleep 60; echo ${#x}"
    assert "memory" in hold_reason(lab, submit(lab, lines))


def test_pinned_tasks_and_a_program_that_saves_itself_work_in_containers(lab):
    lines = "container_image = image.sif\nntasks = 2\nshell = echo $SLURM_PROCID `cat /version`"
    assert sorted(output_of(lab, lines).splitlines()) == ["0 1", "1 1"]
    lines = "container_image = image.sif\ncheckpoint_exit_code = 85\nshould_transfer_files = YES\n"
    lines += "shell = cat /version; echo >> state; [ `wc -l < state` = 3 ] || exit 85"
    assert output_of(lab, lines) == "1\n1\n1\n"


def test_lull_run_and_a_workflow_use_images(lab):
    assert lab.run("lull", "run", "-a", "container_image=image.sif", "cat /version").stdout == "1\n"
    lab.write("node.sub", "container_image = image.tar\nshell = hello $(JOB) >> nodes\nqueue")
    lab.run(
        "condor_submit_dag",
        lab.write("two.dag", "JOB a node.sub\nJOB b node.sub\nPARENT a CHILD b"),
    )
    lab.wait_for_empty_queue()
    assert (lab.folder / "nodes").read_text() == "hello a\nhello b\n"


def test_a_small_cache_serves_many_jobs_at_once_and_holds_what_can_never_fit(site):
    site.environ["XDG_CACHE_HOME"] = str(site.folder / "cache")
    site.up(f"APPTAINER = {containers.apptainer()}\nSOFTWARE_CACHE_MB = 12", desk1="NUM_CPUS = 4")
    for number, size_mb in enumerate((2, 2, 2, 2, 13)):
        folder = containers.image_folder(site.folder / f"image{number}")
        (folder / "filler").write_bytes(os.urandom(size_mb * 2**20))
        containers.run_apptainer("build", f"{folder}.sif", folder)
    clusters = [
        site.submit(f"container_image = image{n}.sif\nshell = true\nqueue 4") for n in range(5)
    ]
    assert [ad["ExitCode"] for one in clusters[:4] for ad in ended(site, one)] == [0] * 16
    assert "larger than the desktop's SOFTWARE_CACHE_MB of 12" in hold_reason(site, clusters[4])
    assert len(list(site.home.rglob("root/filler"))) <= 3


def test_a_precmd_and_a_postcmd_run_outside_the_container(lab):
    lab.write("outside.sh", "#!/bin/sh\n[ -e /version ] || echo $1 >> order\n")
    lab.write("job.sh", "#!/bin/sh\ncat /version >> order\n")
    lines = "container_image = folder\nexecutable = job.sh\n"
    lines += "".join(f'+{n}Cmd = "outside.sh"\n+{n}Args = "{n}"\n' for n in ("Pre", "Post"))
    assert output_of(lab, lines) == ""
    assert (lab.folder / "order").read_text() == "Pre\n1\nPost\n"
