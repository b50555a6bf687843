import pytest

from lull.submit import dag_files
from lull_formats.dag import reader
from lull_formats.dag.graph import Limits
from lull_formats.dag.reader import read_dag
from lull_formats.dag.recipes import rescue_text
from lull_formats.errors import InputError
from lull_formats.submit import Submitter

SOUND = 'JOB é a.sub\nJOB b b.sub DIR in\nVARS é x="1 \\"2\\""\nPARENT é \\\n  CHILD b\n'


def read(folder, text, **others):
    for name, content in {"x": text, **others}.items():
        (folder / f"{name}.dag").write_bytes(
            content if type(content) is bytes else content.encode()
        )
    return read_dag("x.dag", folder)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_dag_file_reads_the_same_however_it_was_saved(tmp_path, encoding):
    dag = read(tmp_path, SOUND.replace("\n", "\r\n").encode(encoding))
    assert (dag.graph.names, dag.graph.joins) == (["é", "b"], [([0], [1])])
    assert (dag.recipes[0].before, dag.recipes[1].folder) == ({"x": '1 "2"'}, "in")


@pytest.mark.parametrize(
    ("lines", "told"),
    [
        ("PARENT a CHILD b\nPARENT b CHILD a", "line 4: this closes a cycle: b -> a -> b"),
        ("PARENT a CHILD a", "line 3: this closes a cycle: a -> a"),
        ("PARENT a CHILD c", "line 3: there is no node 'c'"),
        ("RETRY A 2", "line 3: there is no node 'A'. Did you mean a?"),
        ("PARENTS a CHILD b", "line 3: 'PARENTS' is not a DAG file keyword. Did you mean PARENT"),
        ("PROVISIONER s s.sub", "line 3: Lull does not support PROVISIONER"),
        ("SCRIPT DEFER 1 5 PRE a x", "line 3: Lull does not support SCRIPT DEFER"),
        ("PARENT a CHILD", "line 3: cannot understand 'PARENT a CHILD'. Write PARENT NAME"),
        ("JOB c c.sub # last", "A comment needs a line of its own"),
        ("VARS a x=1", 'line 3: cannot understand .* variable="value"'),
        ('VARS a queue="1"', "line 3: a variable may not be called 'queue'"),
        ("RETRY a -1", "line 3: -1 is out of range"),
        ("ABORT-DAG-ON a 1 RETURN 256", "line 3: 256 is out of range"),
        ("JOB a other.sub", "line 3: the name 'a' is taken"),
        ("JOB c+d c.sub", "line 3: 'c\\+d' cannot be a node's name"),
        ("JOB c {\nexecutable = x", "line 3: this block is never closed"),
        ("FINAL f f.sub\nPARENT a CHILD f", "line 4: the FINAL node 'f' can have no parent"),
        ("INCLUDE x.dag", "line 3: x.dag would contain itself"),
        ("SPLICE s none.dag", "line 3: cannot read none.dag"),
        ("SPLICE s bad.dag", "^bad.dag, line 2: there is no node 'a'"),
    ],
)
def test_a_fault_is_refused_with_its_file_and_line(tmp_path, lines, told):
    with pytest.raises(InputError, match=told):
        read(tmp_path, f"JOB a a.sub\nJOB b b.sub\n{lines}\n", bad="JOB z z.sub\nRETRY a 1\n")


def test_an_accent_may_be_written_either_way(tmp_path):
    graph = read(tmp_path, "JOB \xe9 a.sub\nJOB b b.sub\nPARENT e\u0301 CHILD b\n").graph
    assert graph.joins == [([0], [1])]


def test_an_accent_in_a_splices_name_may_be_written_either_way(tmp_path):
    text = "SPLICE e\u0301 part.dag\nJOB b b.sub\nPARENT \xe9 CHILD b\n"
    graph = read(tmp_path, text, part="JOB a a.sub\n").graph
    assert (graph.names, graph.joins) == (["\xe9+a", "b"], [([0], [1])])


def test_a_rescue_file_skips_the_nodes_of_splices(tmp_path):
    parts = {"outer": "JOB a a.sub\nSPLICE t inner.dag\n", "inner": "JOB a a.sub\nJOB b b.sub\n"}
    names = read(tmp_path, "JOB a a.sub\nSPLICE s outer.dag\n", **parts).graph.names
    assert names == ["a", "s+a", "s+t+a", "s+t+b"]
    (tmp_path / "rescue").write_text(rescue_text(4, done=names[1::2], failed=names[::2]))
    assert read_dag("x.dag", tmp_path, "rescue").graph.done == [1, 3]


def test_what_changes_nothing_that_runs_is_only_warned_of(tmp_path):
    (warning,) = read(tmp_path, "JOB a a.sub\nDOT a.dot\n").warnings
    assert warning.startswith("x.dag, line 2: Lull does not honour DOT")


def test_many_parents_of_many_children_are_one_join(tmp_path):
    part = "".join(f"JOB n{n} n.sub\n" for n in range(2000)) + "CATEGORY ALL_NODES own\n"
    text = "SPLICE s part.dag\nSPLICE t part.dag\nPARENT s CHILD t\n"
    graph = read(tmp_path, text, part=part).graph
    assert graph.joins == [([*range(2000)], [*range(2000, 4000)])]
    assert [rules.category for rules in graph.rules] == ["s+own", "t+own"]


def test_splices_that_multiply_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "MAX_STATEMENTS", 500)
    twice = {f"s{n}": f"SPLICE a s{n + 1}.dag\nSPLICE b s{n + 1}.dag\n" for n in range(15)}
    with pytest.raises(InputError, match="at most 500 statements"):
        read(tmp_path, "INCLUDE s0.dag", **twice, s15="")


def prepared(folder, text, options=None, **others):
    for name, content in {"x.dag": text, **others}.items():
        (folder / name).write_text(content)
    submitter = Submitter(folder, {}, "X86_64", "LINUX", "here")
    return dag_files.prepared("x.dag", submitter, options or dag_files.DagOptions())


def test_a_config_file_sets_limits_which_flags_override(tmp_path):
    config = "n = 2\ndagman_max_jobs_submitted = $(n)\nDAGMAN_MAX_PRE_SCRIPTS = 3\n"
    config += "DAGMAN_ALWAYS_RUN_POST = True\n"
    options = dag_files.DagOptions(limits={"pre": 5})
    request = prepared(tmp_path, "CONFIG c\nJOB a a.sub\n", options, c=config).request
    assert request.plan.graph.limits == Limits(jobs=2, pre=5)
    assert request.plan.graph.always_run_post
    assert request.ads.cell("DAGMan_MaxJobs", 0) == "2"


@pytest.mark.parametrize(
    ("config", "told"),
    [
        ("DAGMAN_MAX_JOB_HOLDS = 5", "c, line 1: DAGMAN_MAX_JOB_HOLDS: Lull does not support"),
        ("DAGMAN_MAX_JOB_IDLE = 5", "Did you mean DAGMAN_MAX_JOBS_IDLE"),
        ("DAGMAN_MAX_JOBS_IDLE = many", "c, line 1: .*not a whole number"),
        ("", "x.dag, line 2: the workflow has the CONFIG file c already"),
    ],
)
def test_any_other_setting_is_refused(tmp_path, config, told):
    with pytest.raises(InputError, match=told):
        prepared(tmp_path, "CONFIG c\nCONFIG d\nJOB a a.sub\n", c=config, d="")


@pytest.mark.parametrize(
    ("dag", "line", "told"),
    [
        ("JOB a a", "x509userproxy = x", "a, line 2: x509userproxy: Lull cannot honour"),
        ("JOB a a", "universe = java", "a, line 2: universe: Lull has no java universe"),
        ("JOB a a", "transfer_input_files = osdf://a/b", "a, line 2: .*URL"),
        ("JOB a a", "ouput = o", "a, line 2: .*Did you mean output"),
        ('JOB a a\nVARS a machine_count="5"', "", "machine_count: Lull cannot honour"),
        ("JOB a {\n+MaxHosts = 4\nqueue\n}", "", "MaxHosts: Lull cannot honour"),
    ],
)
def test_a_node_that_cannot_be_honoured_refuses_the_workflow(tmp_path, dag, line, told):
    with pytest.raises(InputError, match=told):
        prepared(tmp_path, dag, a=f"executable = made_later\n{line}\nqueue\n")


@pytest.mark.parametrize(
    ("dag", "line"),
    [
        ('JOB a a\nVARS a ouput="o"\nVARS a APPEND request_mem="1" vm_type="x"', "queue"),
        ("JOB a a NOOP\nJOB b a DONE\nJOB c made_later", "x509userproxy = x\nqueue"),
        ("JOB a a", "noop_job = $(x) > 1\ninputs = 1\nqueue x from touch ran |\nx = $(inputs)"),
        ("JOB a a", "vm_size = 1\nqueue x in (\na\n)\narguments = $(vm_size)\nqueue"),
    ],
)
def test_an_error_that_may_be_fixed_later_waits_for_the_node(tmp_path, dag, line):
    assert prepared(tmp_path, dag, a=f"executable = made_later\n{line}\n").warnings == []
    assert not (tmp_path / "ran").exists()


def test_a_node_s_variables_are_no_near_misses_but_a_misspelt_use_of_one_is(tmp_path):
    dag = read(tmp_path, 'JOB a a\nVARS a ouput="o" sample="s"\nVARS a APPEND imput="i"')
    submitter = Submitter(tmp_path, {}, "X86_64", "LINUX", "here")

    def expanded(output):
        text = f"shell = true\noutput = {output}\nqueue"
        return dag_files.description_of(dag.recipes[0], text, submitter, {}).expand(1)

    assert expanded("$(sample).out").ads.cell("Out", 0) == '"s.out"'
    with pytest.raises(InputError, match=r"the nodes would write to .* Did you mean sample"):
        expanded("$(smaple).out")


def test_a_rescue_file_counts_only_until_the_workflow_has_succeeded(tmp_path):
    dag = str(tmp_path / "x.dag")
    dag_files.write_rescue(dag, "DONE a\n")
    assert prepared(tmp_path, "JOB a a\nJOB b b").request.plan.graph.done == [0]
    dag_files.retire_rescues(dag)
    assert prepared(tmp_path, "JOB a a\nJOB b b").request.plan.graph.done == []
    dag_files.write_rescue(dag, "DONE b\n")
    assert prepared(tmp_path, "JOB a a\nJOB b b").request.plan.graph.done == [1]
