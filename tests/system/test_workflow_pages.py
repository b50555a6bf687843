"""A workflow's nodes, as its pages, `lull why`, `lull logs` and the client tell of them."""

import shlex
from itertools import pairwise

import pytest
from playwright.sync_api import expect

import lull
from tests.browser import PHONE, assert_accessible, assert_fits_a_phone, column
from tests.waiting import wait_until

DESKTOPS = {"desk1": "NUM_CPUS = 4"}
ODD = "<i>&/?#%'"
FILES = {
    "work": '#!/bin/sh\necho "out of $1"; echo "error of $1" >&2; eval "$2"\n',
    "work.sub": "executable = work\narguments = \"$(JOB) '$(do)'\"\n"
    "output = $(Cluster).$(Process).out\nerror = $(Cluster).$(Process).err\nqueue $(n:1)\n",
    "script": '#!/bin/sh\necho "script says $1"; exit "$1"\n',
    "inner.dag": 'JOB deep work.sub\nVARS deep do="exit 9"\n',
    "ended.dag": f"""
        JOB fine work.sub
        JOB earlier work.sub DONE
        JOB flaky work.sub
        VARS flaky do="test $(RETRY) = 1"
        RETRY flaky 3
        JOB crash work.sub
        VARS crash do="kill -SEGV $(DOLLAR)$(DOLLAR)"
        RETRY crash 1
        JOB many work.sub
        VARS many n="3" do="test $(Process) != 2"
        JOB before work.sub
        SCRIPT PRE before script 4
        JOB after work.sub
        SCRIPT POST after script 5
        JOB forgiven work.sub
        VARS forgiven do="exit 1"
        SCRIPT POST forgiven script 0
        JOB {ODD} missing.sub
        SUBDAG EXTERNAL nested inner.dag
        JOB next work.sub
        JOB last work.sub
        PARENT fine CHILD crash many before
        PARENT crash CHILD next
        PARENT next CHILD last
    """,
}
FAILED = ["crash", "many", "before", "after", ODD, "nested"]


@pytest.fixture(scope="module")
def ended(_running_site):
    shared = _running_site
    for name, text in FILES.items():
        shared.write(name, text)
    number = shared.json("submit", "ended.dag")["cluster"]
    shared.run("lull", "wait", number, "--timeout", 60, status=1)
    return number


@pytest.fixture
def page(page, link):
    page.goto(link)
    return page


def nodes_of(pool, number):
    return {node.name: node for node in pool.nodes(number)}


def states_of(pool, number):
    return {name: node.state for name, node in nodes_of(pool, number).items()}


def test_causes_and_tries_outlast_the_workflow_and_a_replay(shared, pool, ended):
    nodes = nodes_of(pool, ended)
    assert [name for name, node in nodes.items() if node.state == "failed"] == FAILED
    first, second = nodes["crash"].tries
    killed = f"job {second.job} was killed by signal 11 (SIGSEGV)"
    assert nodes["crash"].summary == f"has failed: {killed} (retry 1)"
    assert (first.state, first.job in first.cause, first.job != second.job) == (
        "failed",
        True,
        True,
    )
    assert [one.state for one in nodes["flaky"].tries] == ["failed", "done"]
    assert nodes["flaky"].summary == "is done (retry 1)"
    assert (nodes["many"].tries[0].jobs, nodes["many"].tries[0].job[-2:]) == (3, ".2")
    assert nodes["before"].summary == "has failed: its PRE script exited with 4"
    assert nodes["after"].summary == "has failed: its POST script exited with 5"
    assert nodes["forgiven"].tries[0].cause.startswith("its POST script succeeded, after: job")
    assert "missing.sub" in nodes[ODD].summary
    assert "exited with 1: node deep failed: job" in nodes["nested"].summary
    assert nodes["earlier"].summary == "was done before this run"
    assert str(nodes["last"]) == "node last never ran, since crash failed"
    shared.run("lull", "replay")
    assert nodes_of(pool, ended) == nodes
    with pytest.raises(lull.Refused, match="not a workflow"):
        pool.nodes(first.cluster)


def test_why_lists_every_failure_and_its_advice_shows_the_output(shared, pool, ended):
    nodes, (told,) = nodes_of(pool, ended), shared.json("why", ended)
    assert [cause["text"] for cause in told["causes"]] == [str(nodes[name]) for name in FAILED]
    assert told["summary"].endswith("exit code 1: 6 of its 12 nodes failed.")
    printed = shared.run(*shlex.split(told["advice"][0]["command"])).stdout
    for line in ("script says 4", "out of crash", "error of crash", "error of many", "out of deep"):
        assert f"\n{line}\n" in f"\n{printed}"
    (every,) = shared.json("why", ended, "--all-nodes")
    assert {cause["text"] for cause in every["causes"]} == set(map(str, nodes.values()))

    expected = {"crash": "out of crash\n", "before": "script says 4", ODD: "missing.sub"}
    for name, text in expected.items():
        (told,) = shared.json("why", ended, "--node", name)
        assert text in shared.run(*shlex.split(told["advice"][0]["command"])).stdout
    said = shared.run("lull", "why", ended, "--node", "flaky").stdout
    assert f"try 1, as cluster {nodes['flaky'].tries[0].cluster}, failed: job" in said
    assert shared.run("lull", "logs", ended, "--node", "fine").stdout == "out of fine\n"
    assert "never ran" in shared.run("lull", "logs", ended, "--node", "next", status=1).stderr
    assert "mean crash?" in shared.run("lull", "logs", ended, "--node", "crush", status=1).stderr


def test_a_box_leads_to_its_node_and_on_to_its_jobs(shared, pool, ended, page):
    nodes = nodes_of(pool, ended)
    page.goto(f"/jobs/{ended}.0")
    expect(page.locator("#troubled td:first-child")).to_have_text(FAILED)
    assert_accessible(page)
    page.locator(".node-graph a", has_text="crash").press("Enter")
    expect(page.locator("#why h2")).to_have_text(f"This node {nodes['crash'].summary}")
    expect(page.locator("#tries strong")).to_have_text(["Try 1: failed", "Try 2: failed"])
    expect(page.locator(".neighbours li")).to_have_text(["fineDone", "nextNever run"])
    assert_accessible(page)
    page.locator("#try-1 a").click()
    expect(page.locator("h1")).to_contain_text(nodes["crash"].tries[0].job)

    page.goto(f"/jobs/{ended}.0")
    page.locator(".node-graph a", has_text="3 of 7 failed").click()
    expect(column(page, 1)).to_have_count(7)
    page.locator("#tab-failed").click()
    expect(column(page, 1)).to_have_text(["after", ODD, "nested"])
    assert_accessible(page)
    page.get_by_role("link", name=ODD).click()
    expect(page.locator("#why h2")).to_contain_text("missing.sub")
    assert_fits_a_phone(page, page.url, f"/jobs/{ended}.0", f"/jobs/{ended}.0/nodes")
    assert_accessible(page)
    for wrong in ("node?name=none", "nodes?box=99"):
        assert page.goto(f"/jobs/{ended}.0/{wrong}").status == 404


def test_a_long_graph_opens_at_what_failed_with_labels_inside_their_boxes(shared, ended, page):
    names = [f"step{n}" for n in range(1, 29)] + ["W" * 90, "解析" * 30]
    lines = [f"JOB {name} none NOOP" for name in names] + ["SCRIPT PRE step25 script 1"]
    lines += [f"PARENT {a} CHILD {b}" for a, b in pairwise(names)]
    lines += [f"JOB lost{n} missing.sub" for n in range(60)]
    lines.append(f"PARENT step24 CHILD {' '.join(f'lost{n}' for n in range(60))}")
    shared.write("long.dag", "\n".join(lines))
    number = shared.json("submit", "long.dag")["cluster"]
    shared.run("lull", "wait", number, "--timeout", 60, status=1)
    page.set_viewport_size(PHONE)
    page.goto(f"/jobs/{number}.0")
    page.locator(".node-graph").evaluate("frame => frame.scrollIntoView({block: 'center'})")
    expect(page.locator(".node-graph .node-failed")).to_be_in_viewport(ratio=0.99)
    outside = """boxes => boxes.filter(box => [...box.querySelectorAll('text')].some(text =>
        text.getBBox().x + text.getBBox().width > box.querySelector('rect').getBBox().width))"""
    assert page.locator(".node-graph a").evaluate_all(outside) == []
    listed = page.locator("#troubled td:first-child").all_inner_texts()
    page.get_by_role("link", name="Next nodes").click()
    expect(page.locator(".pager")).to_contain_text("90 of 90")
    listed += column(page, 1).all_inner_texts()[:11]
    assert listed == ["step25", *(f"lost{n}" for n in range(60))]


def test_held_and_stopped_nodes_are_not_failures_and_keep_their_retries(shared, pool, ended, page):
    shared.write(
        "gone.dag",
        """JOB slow work.sub
        VARS slow do="test $(RETRY) = 1 && sleep 600"
        RETRY slow 5
        JOB bad work.sub
        VARS bad do="exit 3"
        JOB next work.sub
        JOB doomed work.sub
        PARENT slow CHILD next
        PARENT bad CHILD doomed""",
    )
    number = shared.json("submit", "gone.dag")["cluster"]
    states = {"slow": "running", "bad": "failed", "next": "waiting", "doomed": "never_run"}
    wait_until(
        lambda: (
            "(retry 1)" in (slow := nodes_of(pool, number)["slow"]).summary and slow.tries[-1].job
        )
    )
    wait_until(lambda: states_of(pool, number) == states)
    page.goto(f"/jobs/{number}.0")
    shared.run("lull", "hold", number)
    expect(page.locator(".node-graph .note")).to_have_text(
        ["held", "failed", "waiting", "never run"]
    )
    nodes, (told,) = nodes_of(pool, number), shared.json("why", number)
    assert {cause["text"] for cause in told["causes"]} == set(map(str, nodes.values()))
    assert_accessible(page)

    shared.run("lull", "rm", number)
    shared.run("lull", "wait", number, "--timeout", 60, status=1)
    assert states_of(pool, number) == states | {"slow": "stopped", "next": "never_run"}
    nodes = nodes_of(pool, number)
    assert [one.state for one in nodes["slow"].tries] == ["failed", "stopped"]
    assert nodes["next"].summary == "never ran, since the workflow was removed"
    expect(column(page.locator("#troubled"), 2)).to_have_text(["Failed", "Stopped"])
    assert "exited with 3" in shared.run("lull", "why", number).stdout
    assert "slow" not in (shared.folder / "gone.dag.dagman.out").read_text()
