"""GPU filters, a site's own resources, services and computed limits in submit files.

The expected attributes are those of `condor_submit -dry-run` 25, unless a case says otherwise.
"""

import pytest

from lull_formats.errors import InputError
from lull_formats.submit import Submitter, edits
from tests.formats.submit.recorded_submits import submit

IMAGE = "docker_image = nginx\ncontainer_service_names = "


def submitted(folder, lines):
    return submit(folder, f"executable = prog\n{lines}\nqueue\n")


@pytest.mark.parametrize(
    ("lines", "attributes"),
    [
        (
            "request_gpus = 2\nrequire_gpus = Capability>7 || x\ngpus_minimum_memory = 8GB\n"
            "gpus_minimum_runtime = 12.1\ngpus_maximum_capability = 9",
            {
                "RequireGPUs": "(Capability > 7 || x) && GlobalMemoryMb >= GPUsMinMemory && "
                "MaxSupportedVersion >= GPUsMinRuntime",
                "GPUsMinMemory": "8192",
                "GPUsMinRuntime": "12010",
                "GPUsMaxCapability": "9",
            },
        ),
        ("request_gpus = 1\ngpus_minimum_runtime = 12", {"GPUsMinRuntime": "12000"}),
        ("request_gpus = 1\ngpus_minimum_runtime = 11020", {"GPUsMinRuntime": "11020"}),
        ("cuda_version = 11.2", {"CUDAVersion": "11020"}),  # HTCondor writes 11002
        ("request_Foo = 2\nrequest_bar = 0", {"RequestFoo": "2", "Requestbar": "0"}),
        ("request_tpus = 1\narguments = $(request_tpus)", {"Requesttpus": "1"}),
        (
            'concurrency_limits_expr = strcat("a", TARGET.N)',
            {"ConcurrencyLimits": 'strcat("a",TARGET.N)'},
        ),
        ("next_job_start_delay = 5", {"NextJobStartDelay": "5"}),
        (
            f"{IMAGE}web, b\nweb_container_port = 8080\nb_container_port = 5432",
            {"ContainerServiceNames": '"web, b"', "web_ContainerPort": "8080"},
        ),
    ],
)
def test_the_attributes(lines, attributes, tmp_path):
    submission = submitted(tmp_path, lines)
    assert {name: submission.ads.cell(name, 0) for name in attributes} == attributes
    assert submission.warnings == []


@pytest.mark.parametrize(
    ("line", "clause"),
    [
        ("request_Foo = 2", "(TARGET.Foo >= RequestFoo)"),
        ("request_tpus = 1", "(TARGET.tpus >= Requesttpus)"),
        ('request_foo = "abc"', "regexp(Requestfoo,TARGET.foo)"),
        ("cuda_version = 11", "(TARGET.CUDAMaxSupportedVersion >= CUDAVersion)"),
        ('+CUDAVersion = "11.2"', "(TARGET.CUDAMaxSupportedVersion >= 11020)"),
        ("request_foo = 0", ""),
        ("request_time = 5\n+Size = $(request_time)", ""),
    ],
)
def test_what_the_requirements_gain(line, clause, tmp_path):
    usual, own = (submitted(tmp_path, one).ads.cell("Requirements", 0) for one in ("", line))
    assert set(own.split(" && ")) - set(usual.split(" && ")) == {clause} - {""}


def test_each_job_may_ask_for_its_own_amount(tmp_path):
    ads = submit(tmp_path, "executable = prog\nrequest_foo = $(n)\nqueue n in (0 2)\n").ads
    assert [ads.cell("Requestfoo", proc) for proc in (0, 1)] == ["0", "2"]
    assert ["TARGET.foo" in ads.cell("Requirements", proc) for proc in (0, 1)] == [False, True]


@pytest.mark.parametrize(
    ("lines", "said"),
    [
        ("request_gpus = 1\ngpus_minimum_runtime = 11.2.1", "is not a CUDA version"),
        ("request_gpus = 1\ngpus_minimum_memory = lots", "is not an amount"),
        ('request_gpus = 1\nrequire_gpus = "Capability > 7"', "Leave out the quotes"),
        ("request_gpu_memory = 8GB", "Did you mean gpus_minimum_memory?"),
        ("request_gpu = 1", "Did you mean request_gpus?"),
        ("request_foo = -1", "is not an amount"),
        ("universe = local\nrequest_foo = 1", "has no slot"),
        ("concurrency_limits = a\nconcurrency_limits_expr = TARGET.B", "Keep one of them"),
        ("concurrency_limits_expr = 5", "gives no names"),
        (f"{IMAGE}web", "the service web has no port"),
        (f"{IMAGE}web\nweb_container_port = 80", "only root may listen"),
        (f"{IMAGE}web\nweb_container_port = 70000", "is not a port"),
        (f"{IMAGE}web\ndocker_network_type = none", "without a network"),
    ],
)
def test_mistakes(lines, said, tmp_path):
    with pytest.raises(InputError) as refusal:
        submitted(tmp_path, lines)
    assert said in str(refusal.value) and str(refusal.value).startswith("job.sub, line ")


@pytest.mark.parametrize("line", ["gpus_minimum_memory = 8GB", "container_service_names = web"])
def test_a_line_that_qualifies_nothing_gets_a_warning(line, tmp_path):
    (warning,) = submitted(tmp_path, line).warnings
    assert "has no effect" in warning


def test_an_edit_changes_only_its_own_bound(tmp_path):
    here = Submitter(tmp_path, {}, "X86_64", "LINUX", "here")
    assert edits.edited({"gpus_minimum_memory": "4GB"}, {}, here) == ({"GPUsMinMemory": "4096"}, [])
