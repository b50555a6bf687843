"""The pinning page in Chromium, served alone and by a pool."""

import shlex
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote, urlsplit

import pytest
from playwright.sync_api import expect

import lull
from tests.browser import PHONE, assert_accessible
from tests.system.site import Site
from tests.waiting import wait_until

HOSTILE = "<img src=x onerror=alert(1)>\"'{{7*7}}"
HYBRID = "# CPU,Core,Socket,Node\n0,0,0,0\n1,0,0,0\n2,1,0,0\n"
DESKTOPS = {"desk1": ""}

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("topologies")
    for name in (HOSTILE, "other.csv"):
        (folder / name).write_text(HYBRID)
    return folder


@pytest.fixture(scope="module")
def address(folder):
    command = [Path(sys.executable).with_name("lull"), "pin", "serve", "--port", "0", HOSTILE]
    environment = {"LULL_HOME": str(folder / "no-pool")}
    with subprocess.Popen(
        command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.terminate()


@pytest.fixture
def page(browser, address):
    """It must break no rule of the policy, and ask no other host."""
    hosts, faults = set(), []
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        page = context.new_page()
        page.on("request", lambda request: hosts.add(urlsplit(request.url).hostname))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda said: "Policy" in said.text and faults.append(said.text))
        assert "default-src 'none'" in page.goto(address).headers["content-security-policy"]
        yield page
    assert (hosts, faults) == ({"127.0.0.1"}, [])


def field(page, name):
    return page.locator(f"[name={name}]")


def expect_masks(page, machine, flags):
    """The view by node shows what the simulator says."""
    masks = lull.simulate_pinning(machine, flags.split())
    wanted = {
        f"CPU {cpu}: task {task}"
        for task, mask in enumerate(masks)
        for cpu in range(mask.bit_length())
        if mask >> cpu & 1
    }
    cells = page.locator(".core .cpu:not(.unused)")
    wait_until(lambda: set(cells.evaluate_all("all => all.map(cell => cell.title)")) == wanted)


def test_controls_flags_picture_and_history_keep_in_step(page):
    page.evaluate("window.isTheSamePage = true")
    field(page, "machine").select_option("jureca-2x64x2")
    expect(page.locator(".domain")).to_have_count(8)
    field(page, "ntasks").fill("1")
    expect(field(page, "flags")).to_have_value("-n 1 -c 2 --cpu-bind=threads")
    page.keyboard.type("2")
    expect_masks(page, "jureca-2x64x2", "-n 12 -c 2 --cpu-bind=threads")
    expect(field(page, "ntasks")).to_be_focused()

    field(page, "flags").fill("-n2 --cpu-bind=map_cpu:7,200")
    expect(field(page, "cpu_bind")).to_have_value("map_cpu:7,200")
    expect(field(page, "cpus_per_task")).to_have_value("")
    page.get_by_label("By task").check()
    expect(page.locator("tbody td:nth-child(4)")).to_have_text(["7", "200"])
    page.get_by_role("button", name="Copy").last.click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == "ntasks = 2\ncpu_bind = map_cpu:7,200"

    page.go_back()
    expect(page.get_by_label("By node")).to_be_checked()
    page.go_back()
    expect(field(page, "ntasks")).to_have_value("12")
    page.go_back()  # both digits were one step
    expect_masks(page, "jureca-2x64x2", "-n 4 -c 2 --cpu-bind=threads")
    page.go_forward()
    expect(field(page, "ntasks")).to_have_value("12")
    assert page.evaluate("window.isTheSamePage")
    page.goto(page.url)
    expect_masks(page, "jureca-2x64x2", "-n 12 -c 2 --cpu-bind=threads")


def test_a_late_answer_is_dropped_and_its_edit_is_kept(page):
    held, dropped = [], []
    page.route("**/pinning?*", lambda route: held.append(route), times=1)
    page.on("requestfailed", lambda request: dropped.append(request))
    field(page, "ntasks").fill("3")
    wait_until(lambda: page.title() and held)
    field(page, "cpus_per_task").fill("4")
    expect_masks(page, "small-2x4x2", "-n 3 -c 4 --cpu-bind=threads")
    held[0].continue_()
    wait_until(lambda: page.title() and held[0].request in dropped)
    expect(field(page, "flags")).to_have_value("-n 3 -c 4 --cpu-bind=threads")

    page.context.set_offline(True)
    field(page, "ntasks").fill("2")
    expect(page.get_by_role("status")).to_contain_text("out of date")
    page.context.set_offline(False)
    page.keyboard.press("Enter")
    expect_masks(page, "small-2x4x2", "-n 2 -c 4 --cpu-bind=threads")
    expect(page.get_by_role("status")).to_be_empty()


def test_flags_typed_without_a_connection_count_once_it_is_back(page):
    page.context.set_offline(True)
    field(page, "ntasks").fill("3")
    field(page, "hint").select_option("compute_bound")
    expect(page.get_by_role("status")).to_contain_text("out of date")
    field(page, "flags").fill("-n 4 -c 3 --cpu-bind=threads")
    field(page, "cpus_per_task").fill("1")
    field(page, "cpus_per_task").fill("2")
    field(page, "nodes").fill("1")
    page.context.set_offline(False)
    expect(field(page, "flags")).to_have_value("-n 4 -c 2 --cpu-bind=threads -N 1")
    expect(field(page, "ntasks")).to_have_value("4")
    expect(page.get_by_role("status")).to_be_empty()


def test_a_job_script_is_drawn_and_its_error_is_in_view_on_a_phone(page):
    script = "#!/bin/bash\n#SBATCH -p main -t 10 --mem=4G\n#SBATCH --ntasks-per-node=4 -c 4\n"
    script += "\nsrun --cpu-bind=threads ./sim"
    field(page, "flags").fill(script)
    expect_masks(page, "small-2x4x2", "-n 4 -c 4 --cpu-bind=threads")
    expect(page.locator("#remarks")).to_contain_text("no bearing on pinning here: -p, -t, --mem.")
    assert_accessible(page)
    page.set_viewport_size(PHONE)
    field(page, "cpu_bind").select_option("")
    field(page, "hint").select_option("nomultithread")
    field(page, "hint").focus()
    expect(page.locator("#problem")).to_contain_text("of which --hint=nomultithread leaves 8")
    expect(page.locator("#problem p")).to_be_in_viewport(ratio=1)
    assert field(page, "flags").input_value().startswith("#!/bin/bash\n#SBATCH -p main")
    page.goto(page.url.partition("?")[0])
    field(page, "flags").fill("-n 99")
    expect(page.locator("#problem p")).to_be_in_viewport(ratio=1)
    assert_accessible(page)


def test_remarks_masks_and_files(page, address, folder):
    remarks = page.locator("#question")
    for flags, remark in {
        "-n 99": "srun would refuse this",
        "--gpus=1": "'--gpus=1' is not modelled",
        "--cpu-bind=rank": "Note. --cpu-bind=rank is obsolete",
        "--cpu-bind=none": "Warning. Task 0 spans NUMA domains",
        shlex.quote(HOSTILE): "'<img src=x onerror=alert(1)>",
        "srun -n 2 \\\n  -c 4 \\\n  ./sim '<img src=x>'": "not for flags: \"./sim '<img src=x>'\"",
        "srun -n 2 \N{EN DASH}c 4 ./sim": "looks like a flag",
    }.items():
        field(page, "flags").fill(flags)
        expect(remarks).to_contain_text(remark)
    field(page, "machine").select_option(f"file:{HOSTILE}")
    expect(page.locator("#summary")).to_contain_text(f"{HOSTILE}: 1 socket")
    page.get_by_label("From masks").check()
    field(page, "masks").fill("0x3, 6")
    expect(page.locator(".core .cpu")).to_have_text(["0", "0+", "1"])
    page.goto(page.url)
    expect(page.locator("pre").first).to_have_text("srun -n 2 --cpu-bind=mask_cpu:0x3,0x6")
    assert page.locator("main img").count() == 0

    for name in ("other.csv", "file:other.csv", str(folder / "other.csv")):
        page.goto(f"{address}?machine={quote(name)}")
        expect(remarks).to_contain_text("There is no machine")


def test_without_javascript(browser, address):
    with browser.new_context(java_script_enabled=False) as context:
        page = context.new_page()
        page.goto(address.removesuffix("pinning"))
        field(page, "machine").select_option("custom")
        field(page, "sockets").fill("3")
        field(page, "flags").fill("-n 3 -c 2")
        field(page, "cpu_bind").select_option("cores")
        page.get_by_role("button", name="Show").click()
        expect(page.locator("#summary")).to_contain_text("3 sockets, 6 NUMA domains, 24 cores")
        expect(field(page, "flags")).to_have_value("-n 3 -c 2 --cpu-bind=cores")


def test_a_port_that_is_taken(address, tmp_path):
    port = urlsplit(address).port
    failed = Site(tmp_path).run("lull", "pin", "serve", "--port", port, status=1)
    assert "Try another --port" in failed.stderr


def test_in_a_pool_and_on_a_phone(shared, page):
    link = shared.json("web")["url"]
    address = f"http://{urlsplit(link).netloc}/pinning"
    assert page.goto(address).status == 401
    page.goto(link)
    page.get_by_role("link", name="Pinning").click()
    expect(page.locator("body.scripted")).to_be_visible()  # until then, an edit is not sent
    field(page, "flags").fill("-n 1")
    field(page, "machine").select_option("pool:desk1")
    expect(page.locator("#summary")).to_contain_text("desk1: ")
    expect(page.locator(".core .hue0").first).to_have_text("0")

    page.set_viewport_size(PHONE)
    for query in ("machine=custom", "machine=jureca-2x64x2", "machine=jureca-2x64x2&view=task"):
        page.goto(f"{address}?{query}")
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"], query
    assert page.locator("header nav").evaluate("nav => nav.scrollWidth <= nav.clientWidth")
