import sys

import pytest

from lull_formats import classad
from lull_formats.errors import InputError
from lull_formats.software import Software, software_of
from lull_formats.submit import Description, Submitter

ASKING_NOTHING = ("container_image =", 'container_image = ""', "+ContainerImage = undefined")


@pytest.fixture
def ad_for(tmp_path):
    (tmp_path / "venv" / "bin").mkdir(parents=True)
    scripts = {"run.sh": "/bin/sh", "own.py": "/usr/bin/python3", "any.py": "/usr/bin/env python"}
    for name, interpreter in scripts.items():
        (tmp_path / name).write_text(f"#!{interpreter}\n")
        (tmp_path / name).chmod(0o755)

    def expand(lines, opsys="LINUX"):
        submitter = Submitter(tmp_path, {}, "X86_64", opsys, "here")
        submission = Description(f"{lines}\nqueue", "job.sub", submitter).expand(1)
        assert submission.warnings == []
        return classad.parse_attributes(submission.ads.row(0))

    return expand


# What condor_submit 25.14.1 gives, apart from attributes that only its own transfers use.
@pytest.mark.parametrize(
    ("lines", "wanted"),
    [
        ("container_image = x.sif", {"containerimage": "x.sif", "wantsif": True}),
        ("container_image = dir", {"containerimage": "dir", "wantsandboximage": True}),
        ("universe = container\ncontainer_image = docker://a/b:1", {"wantdockerimage": True}),
        ("docker_image = debian", {"dockerimage": "debian", "wantdockerimage": True}),
        ("container_image = x\ncontainer_target_dir = /srv", {"containertargetdir": "/srv"}),
        ("container_image = x\ntransfer_container = false", {"transfercontainer": False}),
    ],
)
def test_a_container_job_has_htcondors_attributes(ad_for, lines, wanted):
    ad = ad_for(f"executable = run.sh\n{lines}")
    wanted |= {"wantcontainer": True, "jobuniverse": 5}
    assert {name: classad.lookup(name, ad) for name in wanted} == wanted


@pytest.mark.parametrize(
    ("lines", "source", "is_sent"),
    [
        ("universe = docker\ndocker_image = debian:12", "docker://debian:12", True),
        ('+SingularityImage = "/cvmfs/a/b"', "/cvmfs/a/b", False),
        ("container_image = file:///a/b.sif", "/a/b.sif", True),
        ("container_image = docker://a:5000/b@sha256:0f", "docker://a:5000/b@sha256:0f", True),
        ("container_image = oci-archive:b.tar\ninitialdir = /usr", "oci-archive:/usr/b.tar", True),
    ],
)
def test_where_an_image_comes_from(ad_for, lines, source, is_sent):
    assert software_of(ad_for(lines)) == Software(True, source, is_sent, None)


@pytest.mark.parametrize("line", ASKING_NOTHING)
def test_an_empty_name_asks_for_no_container(ad_for, line):
    assert software_of(ad_for(f"executable = run.sh\n{line}")) is None


@pytest.mark.parametrize(
    ("lines", "program", "travels"),
    [
        ("container_image = x", "", False),
        ("container_image = x\nexecutable = /bin/cat", "/bin/cat", False),
        ("container_image = x\nexecutable = /opt/only/there", "/opt/only/there", False),
        (
            "container_image = x\nexecutable = /bin/cat\ntransfer_executable = true",
            "/bin/cat",
            True,
        ),
        ("container_image = x\nexecutable = run.sh", "{}/run.sh", True),
        ("software_environment = venv\nexecutable = python3.12", "python3.12", False),
        ("software_environment = venv\nexecutable = venv/bin/python", "python", False),
        ("software_environment = venv\nexecutable = any.py", "{}/any.py", True),
    ],
)
def test_whose_the_executable_is(ad_for, tmp_path, lines, program, travels):
    ad = ad_for(lines)
    assert classad.lookup("cmd", ad) == program.format(tmp_path)
    assert (classad.lookup("transferexecutable", ad) is not False) == travels


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("universe = container", "require a container_image or docker_image"),
        ("universe = docker\ncontainer_image = x", "require a docker_image"),
        ("container_image = x\ndocker_image = y", "cannot declare both"),
        ("container_image = osdf:///a.sif", "cannot fetch an image from"),
        ("container_image = docker://me:secret@host/a", "may hold no secret"),
        ("container_image = https://host/a.sif?token=1", "may hold no secret"),
        ("container_image = $$(Arch).sif", "chosen at submission"),
        ("container_image = x\ncheckpoint = true", "image of a running container"),
        ("container_image = x\ncontainer_target_dir = srv", "not a folder's whole path"),
        ("container_image = x\nexecutable = absent.sh", "Can't access executable"),
        ("docker_image = x\ndocker_network_type = lab", "no network 'lab'"),
        ("container_image = x\nsoftware_environment = venv", "uses the image's software"),
        ("software_environment = absent.txt", "absent.txt does not exist"),
        ("software_environment = venv\nexecutable = own.py", "would run without the packages"),
        (f"software_environment = venv\nexecutable = {sys.executable}", "would run without"),
    ],
)
def test_what_is_refused(ad_for, lines, cause):
    with pytest.raises(InputError, match=cause):
        ad_for(f"executable = run.sh\n{lines}")


@pytest.mark.parametrize(
    ("machine", "matches"),
    [
        ({}, True),
        ({"LibcVersion": "227"}, False),
        ({"LibcVersion": "undefined"}, False),
        ({"Arch": '"aarch64"'}, False),
        ({"OpSys": '"WINDOWS"'}, False),
    ],
)
def test_an_environment_matches_only_its_platform(ad_for, machine, matches):
    anywhere = 'requirements = Arch =!= "" && OpSys =!= ""'
    job = ad_for(
        f"software_environment = venv\nshell = true\n+SoftwareLibcVersion = 228\n{anywhere}"
    )
    usual = {
        "Arch": '"X86_64"',
        "OpSys": '"LINUX"',
        "LibcVersion": "228",
        "HasFileTransfer": "true",
    }
    usual |= {"Disk": "100000000", "Memory": "1000"}
    assert classad.accepts(job, classad.parse_attributes(usual | machine)) == matches


def test_a_container_job_from_windows_runs_on_linux(ad_for):
    job = ad_for("docker_image = debian\nshell = true", opsys="WINDOWS")
    assert classad.lookup("cmd", job) == "/bin/sh"
    assert "opsys" not in classad.names_in(job["requirements"])
