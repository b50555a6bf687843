"""Workflows and `after` in the scheduler's core. The tests play the home."""

import random

import msgspec
import pytest

from lull_events.model import facts, keys, requests
from lull_events.model.records import PoolState
from lull_events.model.workflows import CancelChore, Chore, HomeWanted
from lull_formats.config.queue_sizes import QueueSizes
from lull_formats.dag.graph import Graph, Limits, Rules
from lull_formats.table import Table
from lull_services.scheduler.workflows.homes import SILENCE_MS
from tests.services.in_memory_pool import jobs, replayed

SECRET = Table(common={"KEY": "hunter2"})


def graph_of(count, joins=(), rules=None, **more):
    names = [f"n{n}" for n in range(count)]
    return Graph(names, [rules or Rules()], [0] * count, list(joins), **more)


def chain(count):
    return [([n], [n + 1]) for n in range(count - 1)]


def begin(pool, graph, attributes=(), file='"/x.dag"', **more):
    plan = requests.WorkflowSpec(graph, ['{"file": "hunter2.sub"}'] * len(graph.names))
    ads = jobs(FileSystemDomain='"nfs"', DAGFile=file, Out='"x.out"', **dict(attributes))
    pool.send("user:ada", requests.Submit(ads, SECRET, plan=plan, **more))


def chores(pool, home="home"):
    sent = [item for key, item in pool.batch.home_messages if key == keys.chores(home)]
    return [item.id for item in sent if isinstance(item, Chore)]


def at_home(pool, *holds, home="home"):
    pool.send(f"desktop:{home}", requests.AtHome("nfs", list(holds)))
    return chores(pool, home)


def read(pool, chore, home="home", count=1):
    pool.send(f"desktop:{home}", requests.ChoreDone(chore, jobs=requests.Submit(jobs(count))))


def test_a_repeated_report_queues_a_node_once_and_only_its_home_may_send_it(pool):
    begin(pool, graph_of(1))
    assert pool.batch.home_messages == [(keys.home_wanted("nfs"), HomeWanted())]
    (chore,) = at_home(pool)
    assert pool.batch.home_messages[0][1].environment == SECRET.common
    read(pool, chore, home="other")
    assert (pool.answer.problem, pool.facts) == ("not_found", [])
    read(pool, chore)
    assert pool.state.clusters[2].owner == "ada"
    read(pool, chore)
    assert (pool.answer.problem, sorted(pool.state.clusters)) == ("not_found", [1, 2])
    assert b"hunter2" not in msgspec.json.encode(pool.log)


def test_a_lost_chore_is_sent_again_and_a_silent_home_is_replaced(pool):
    begin(pool, graph_of(1, rules=Rules(pre=True)))
    (chore,) = at_home(pool)
    pool.wait(3000), at_home(pool, chore), pool.wait(3000)
    assert chores(pool) == []
    pool.wait(3000)
    assert chores(pool) == [chore]
    pool.wait(SILENCE_MS)
    assert at_home(pool, home="other") == [chore]
    at_home(pool, chore)
    assert pool.batch.home_messages == [(keys.chores("home"), CancelChore([chore]))]


def test_an_edge_fires_only_after_delivery(pool):
    pool.join("desk")
    begin(pool, graph_of(2, chain(2)))
    read(pool, *at_home(pool))
    sent = requests.StoredOutput("a" * 64, 1)
    pool.send("desktop:desk", requests.Ended("2.0", 1, requests.Exited(0), output=sent))
    assert chores(pool) == []
    pool.send("desktop:desk", requests.Delivered("2.0", 1))
    assert chores(pool) == ["1.1.0.submit"]


def test_a_node_fails_if_its_job_is_removed_with_its_files_undelivered(pool):
    pool.join("desk")
    begin(pool, graph_of(2, chain(2)))
    read(pool, *at_home(pool))
    sent = requests.StoredOutput("a" * 64, 1)
    pool.send("desktop:desk", requests.Ended("2.0", 1, requests.Exited(0), output=sent))
    pool.send("user:ada", requests.Remove(["2"]))
    assert chores(pool) == ["1.rescue"]


def test_the_first_failure_of_a_nodes_jobs_ends_the_others(pool):
    pool.join("desk")
    begin(pool, graph_of(1))
    read(pool, *at_home(pool), count=3)
    pool.finish("2.0", exit_code=7)
    assert 2 not in pool.state.clusters
    assert chores(pool) == ["1.rescue"]
    pool.send("desktop:home", requests.ChoreDone("1.rescue"))
    assert pool.facts == [facts.WorkflowEnded(1, 1, "node n0 failed: job 2.0 exited with 7")]
    assert (pool.environments, pool.state.workflows, pool.state.failed) == ({}, {}, {})


def test_a_service_runs_beside_the_nodes_outside_their_limits_and_in_every_run(pool):
    pool.join("desk", Cpus="4")
    rules = [Rules(), Rules(service=True)]
    begin(pool, Graph(["a", "b", "s"], rules, [0, 0, 1], limits=Limits(jobs=1, idle=1)))
    assert at_home(pool) == ["1.2.0.submit", "1.0.0.submit"]
    read(pool, "1.2.0.submit"), read(pool, "1.0.0.submit")
    pool.restart(), pool.beat("desk", ("2.0", 1), ("3.0", 1))
    pool.finish("3.0")
    read(pool, *chores(pool))
    assert pool.state.jobs["2.0"].fate == "queued"
    pool.finish("4.0", exit_code=1)
    assert pool.state.jobs["2.0"].fate == "removed"
    assert pool.batch.home_messages[-1][1].text.endswith("\n\nDONE a\n")


def test_hold_and_release_act_on_the_whole_graph(pool):
    begin(pool, graph_of(4, limits=Limits(jobs=3)))
    first, second, third = at_home(pool)
    read(pool, first), read(pool, second)
    pool.send("user:ada", requests.Hold(["3"], "its own"))
    pool.send("user:ada", requests.Hold(["1"]))
    read(pool, third)
    assert [pool.state.job(n, 0).status for n in (2, 3, 4)] == ["held"] * 3
    pool.send("user:ada", requests.Remove(["2"]))
    assert chores(pool) == []
    pool.send("user:ada", requests.Release(["1"]))
    assert [pool.state.job(n, 0).status for n in (3, 4)] == ["held", "idle"]
    assert chores(pool) == ["1.3.0.submit"]


def begun(pool):
    return [number for number, workflow in pool.state.workflows.items() if workflow.nodes]


def test_a_user_runs_only_so_many_workflows_and_scheduler_jobs(pool):
    pool.sizes = QueueSizes(scheduler_jobs=1)
    pool.restart()
    pool.join("desk", LocalUniverseHost='"desk"')
    own = {"JobUniverse": "7", "SubmitHost": '"desk"'}
    assert pool.submit(**own) == [("1.0", "desk")]
    begin(pool, graph_of(2, chain(2))), begin(pool, graph_of(1), file='"/y.dag"')
    assert begun(pool) == []
    assert "MAX_RUNNING_SCHEDULER_JOBS_PER_OWNER (1)" in pool.why("2.0").causes[0].text
    assert pool.submit(1, "bob", **own) == [("4.0", "desk")]
    pool.finish("4.0"), pool.finish("1.0"), pool.wait(1000)
    assert begun(pool) == [2]

    read(pool, *at_home(pool))
    pool.restart(), pool.beat("desk", ("5.0", 1))
    pool.finish("5.0")
    assert begun(pool) == [2]
    read(pool, *chores(pool))
    pool.finish("6.0")
    assert begun(pool) == [3]
    assert pool.submit(**own) == []
    assert "MAX_RUNNING_SCHEDULER_JOBS_PER_OWNER (1)" in pool.why("8.0").summary
    pool.send("user:ada", requests.Hold(["3"]))
    assert pool.matches == [("8.0", "desk")]


def test_that_limit_never_keeps_a_workflows_own_node_waiting(pool):
    pool.sizes = QueueSizes(scheduler_jobs=1)
    pool.restart()
    pool.join("desk", LocalUniverseHost='"desk"')
    begin(pool, graph_of(2))
    inner = requests.WorkflowSpec(graph_of(1), ['{"file": "a.sub"}'])
    nodes = (
        requests.Submit(jobs(JobUniverse="7", SubmitHost='"desk"')),
        requests.Submit(jobs(FileSystemDomain='"nfs"', DAGFile='"/y.dag"'), plan=inner),
    )
    for chore, node in zip(at_home(pool), nodes, strict=True):
        pool.send("desktop:home", requests.ChoreDone(chore, jobs=node))
    assert (begun(pool), list(pool.running())) == ([1, 3], ["2.0"])


def test_a_removal_runs_the_final_node_and_a_second_one_waits_only_for_the_rescue_file(pool):
    begin(pool, graph_of(2, final=1))
    read(pool, *at_home(pool))
    pool.send("user:ada", requests.Remove(["1"]))
    assert (sorted(pool.state.clusters), chores(pool)) == ([1], ["1.1.0.submit"])
    assert pool.batch.home_messages[0][1].macros["DAG_STATUS"] == "4"
    pool.send("user:ada", requests.Remove(["1"]))
    assert chores(pool) == ["1.rescue"]
    pool.send("user:ada", requests.Remove(["1"]))
    pool.send("desktop:home", requests.ChoreDone("1.rescue"))
    assert pool.answer.problem is None
    assert (pool.state.clusters, pool.state.workflows) == ({}, {})


@pytest.mark.parametrize("is_stuck", [False, True])
def test_a_second_removal_says_what_is_lost_if_the_home_is_gone_or_stuck(pool, is_stuck):
    begin(pool, graph_of(2, chain(2), Rules(pre=True, noop=True)))
    pool.send("desktop:home", requests.ChoreDone(*at_home(pool)))
    pool.send("user:ada", requests.Remove(["1"]))
    begin(pool, graph_of(1))
    assert "It is being removed" in pool.answer.message
    for _ in range(4):
        pool.wait(SILENCE_MS // 2)
        if is_stuck:
            at_home(pool, "1.rescue")
    assert "with no rescue file" in pool.why("1.0").summary
    pool.send("user:ada", requests.Remove(["1"]))
    assert "the 1 node(s) done in this run will run again" in pool.facts[-1].reason


@pytest.mark.parametrize("name", ["MaxJobs", "MaxIdle", "MaxPreScripts", "MaxPostScripts"])
def test_an_edit_changes_a_limit_at_once_and_for_good(pool, name):
    rules = Rules(pre="Pre" in name, post="Post" in name, noop="Post" in name)
    begin(pool, graph_of(9, rules=rules, limits=Limits(1, 0, 1, 1)))
    others = {"DAGMan_MaxJobs": "0"}
    assert len(at_home(pool)) == 1
    pool.send("user:ada", requests.Edit(["1"], others | {f"DAGMan_{name}": "3"}))
    assert len(chores(pool)) == 2
    pool.restart()
    assert "held back by" in pool.why("1.0").causes[-2].text
    pool.send("user:ada", requests.Edit(["1"], {f"DAGMan_{name}": "4"}))
    assert sum(isinstance(fact, facts.NodeAdvanced) for fact in pool.facts) == 1


def test_why_says_what_each_nodes_jobs_do(pool):
    pool.join("desk")
    begin(pool, graph_of(8, limits=Limits(jobs=7)))
    for chore in at_home(pool):
        read(pool, chore, count=2 if chore == "1.2.0.submit" else 1)
    pool.send("user:ada", requests.Hold(["8"], "no disk"))
    assert [cause.text for cause in pool.why("1.0").causes[:4]] == [
        "node n6 is held as job 8.0: no disk (by user ada)",
        "node n0 is running as cluster 2",
        "node n1 is idle as cluster 3",
        "node n2 has jobs in cluster 4: 2 idle",
    ]
    pool.send("user:ada", requests.Remove(["1"]))
    stopped, *_, more, running, ready = (cause.text for cause in pool.why("1.0").causes)
    assert stopped == "node n1 was stopped, since the workflow is being removed"
    assert more == "and 1 more like these: see 'lull why 1 --all-nodes'"
    assert running == "node n0 is removed as cluster 2"
    assert ready == "node n7 will not run, since the workflow is being removed"


def test_a_subdag_that_a_sibling_runs_is_not_advised_to_remove_it(pool):
    begin(pool, graph_of(2))
    ads = jobs(FileSystemDomain='"nfs"', DAGFile='"/inner.dag"')
    inner = requests.Submit(ads, plan=requests.WorkflowSpec(graph_of(1), ["{}"]))
    for chore in at_home(pool):
        pool.send("desktop:home", requests.ChoreDone(chore, jobs=inner))
    reason = pool.state.workflows[1].nodes[1].reason
    assert "That is node n0 of workflow 1. Give each SUBDAG a file of its own" in reason


def test_a_large_graph_is_a_few_facts_and_is_fed_in_as_jobs_start(pool):
    begin(
        pool,
        graph_of(20_000, [([*range(10_000)], [*range(10_000, 20_000)])], limits=Limits(idle=2)),
    )
    assert len(pool.facts) == 4
    for chore in at_home(pool):
        read(pool, chore)
    assert "held back by -maxidle" in pool.why("1.0").causes[2].text
    pool.join("desk")
    assert chores(pool) == ["1.2.0.submit"]


@pytest.mark.parametrize(
    "fault", [{"joins": [([0], [2])]}, {"joins": [([], [1])]}, {"rules_of": [0, 1]}, {"final": 2}]
)
def test_a_malformed_graph_is_refused(pool, fault):
    begin(pool, msgspec.structs.replace(graph_of(2), **fault))
    assert (pool.answer.problem, pool.log) == ("invalid", [])


@pytest.mark.parametrize("seed", range(30))
def test_whatever_is_lost_or_restarted_each_node_runs_once_and_after_its_parents(pool, seed):
    rng = random.Random(seed)
    joins = [(rng.sample(range(n), min(n, 2)), [n]) for n in range(1, 12) if rng.random() < 0.7]
    rules = Rules(pre=seed % 2 == 0, post=seed % 3 == 0, retries=seed % 4, category="c")
    pool.join("desk", Cpus="3")
    begin(pool, graph_of(12, joins, rules, categories={"c": 2}))
    seen = set()
    for _ in range(3000):
        if not pool.state.clusters:
            break
        seen.update(chores(pool))
        chance = rng.random()
        if chance < 0.05:
            pool.restart()
        elif chance < 0.3:
            at_home(pool), seen.update(chores(pool)), pool.pass_time(1)
        elif chance < 0.7 and seen:
            chore = rng.choice(sorted(seen))
            if rng.random() < 0.8:
                seen.remove(chore)
            submitted = requests.Submit(jobs()) if chore.endswith("submit") else None
            pool.send("desktop:home", requests.ChoreDone(chore, jobs=submitted))
        elif pool.running():
            pool.finish(rng.choice(pool.running()), exit_code=int(rng.random() < 0.15))
        assert len(pool.state.clusters) <= 3
        assert msgspec.json.decode(msgspec.json.encode(pool.state), type=PoolState) == pool.state
    assert replayed(pool.log) == pool.state
    moves = [one.fact for one in pool.log if isinstance(one.fact, facts.NodeAdvanced)]
    parents = {below[0]: set(above) for above, below in joins}
    done, failed, tries = set(), set(), []
    for move in moves:
        assert parents.get(move.node, set()) <= done
        assert move.node not in done | failed
        {"done": done, "failed": failed}.get(move.now.phase, set()).add(move.node)
        tries += [(move.node, move.now.retry)] * (
            move.now.phase == "queued" and not move.now.result
        )
    assert len(tries) == len(set(tries)) == pool.state.last_cluster - 1
    assert done | failed == {n for n in range(12) if parents.get(n, set()) <= done}
    assert pool.log[-1].fact.exit_code == bool(failed)


def after(pool, *targets, count=1):
    pool.send("user:ada", requests.Submit(jobs(count), after=list(targets)))
    return pool.answer


def test_jobs_start_once_all_that_they_run_after_have_succeeded(pool):
    pool.join("desk", Cpus="8")
    pool.submit(3), pool.finish("1.0")
    after(pool, "1"), after(pool, "1.0", "1.1"), after(pool, "1.0")
    pool.send("user:ada", requests.Hold(["2"]), requests.Release(["2"]))
    pool.restart(), pool.pass_time(1)
    assert pool.running() == ["1.1", "1.2", "4.0"]
    assert pool.why("3.0").causes[0].text == "it runs after 1.1"
    assert pool.finish("1.1") == [("3.0", "desk")]
    assert pool.finish("1.2") == [("2.0", "desk")]


def test_a_failure_removes_all_that_were_to_follow_and_refuses_more(pool):
    pool.join("desk", Cpus="2")
    pool.submit(2)
    after(pool, "1.0", count=5), after(pool, "2"), after(pool, "1.1")
    pool.finish("1.0", exit_code=1)
    assert [fact.reason for fact in pool.facts[-2:]] == [
        "it was to run after 1.0, which has failed",
        "it was to run after 2.0, which was removed",
    ]
    assert sorted(pool.state.clusters) == [1, 4]
    assert [after(pool, one).problem for one in ("1", "1.0", "1.2", "2")] == [
        *("wrong_state", "wrong_state", "not_found", "not_found")
    ]


def test_a_workflow_may_wait_and_be_waited_for(pool):
    pool.join("desk", Cpus="4")
    pool.submit()
    begin(pool, graph_of(1, rules=Rules(noop=True)), after=["1"])
    after(pool, "2")
    assert pool.state.jobs["2.0"].nodes.done == 0
    assert pool.finish("1.0") == [("3.0", "desk")]
