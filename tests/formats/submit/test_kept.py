"""Items as data, and what is kept of a description for a rerun."""

import random

import msgspec
import pytest

from lull_formats import classad, words
from lull_formats.errors import InputError
from lull_formats.submit import Description, Options, Submitter, argv_of
from lull_formats.submit.credentials import credentials_in
from lull_formats.submit.kept import Kept
from lull_formats.submit.match_time import Expansion

AWKWARD = [
    *("New York", "O'Fallon", 'say "hi"', "$(Process)", "$ENV(HOME)", "$$(Memory)", "a;b=c"),
    *("", " ", "two\nlines", "back\\", "São Paulo", "“quoted”", "# no", "$", "a, b", '"'),
]


@pytest.fixture
def expand(tmp_path):
    def expand(text="", environ=None, now_s=0, **options):
        here = Submitter(tmp_path, environ or {}, "X86_64", "LINUX", "lab", now_s)
        text = text and f"executable = /bin/true\n{text}"
        return Description(text, "job.sub", here, Options(**options)).expand(7)

    return expand


def stored(submission):
    return msgspec.msgpack.decode(msgspec.msgpack.encode(submission.keep()), type=Kept)


def column(submission, name):
    return [classad.string_in(submission.ads.cell(name, p)) for p in range(submission.ads.count)]


def argv(submission, proc):
    job = classad.parse_attributes(submission.ads.row(proc))
    return argv_of(Expansion(job, {}, 0).of_ad())


def with_items(expand, items, **commands):
    return expand(commands={"executable": "/bin/true", **commands}, items=items, queue="1")


@pytest.mark.parametrize("arguments", ["a $(x) b", '"a $(x) b"', "\"a '$(x)' b\""])
def test_an_items_value_is_one_argument_whatever_it_holds(expand, arguments):
    first = with_items(expand, [{"x": text} for text in AWKWARD], arguments=arguments)
    again = expand(repeated=stored(first))
    for jobs in (first, again):
        assert [argv(jobs, p) for p in range(len(AWKWARD))] == [["a", x, "b"] for x in AWKWARD]


@pytest.mark.parametrize("environment", ["X=$(x);Y=1", '"X=$(x) Y=1"'])
def test_an_items_value_is_one_variable(expand, environment):
    jobs = with_items(expand, [{"x": text} for text in AWKWARD], environment=environment)
    rows = map(jobs.environments.row, range(len(AWKWARD)))
    found = [Expansion({}, {}, 0).of_environment(row) for row in rows]
    assert found == [{"X": text, "Y": "1"} for text in AWKWARD]


def test_any_value_arrives_whole_in_any_template(expand):
    chance = random.Random(1)

    def text(pieces):
        return "".join(chance.choices(pieces, k=chance.randrange(5)))

    def quoted(template):
        return '"' + words.join_new(template).replace('"', '""') + '"'

    for _ in range(100):
        values = [text([*AWKWARD, *"\t\r'\\|;é"]) for _ in range(5)]
        template = [text(["$(x)", "$(x)", "$1", *"\"'\\ ;é="]) for _ in range(3)]
        variables = quoted(f"V{n}={word}" for n, word in enumerate(template))
        items = [{"x": value} for value in values]
        jobs = with_items(expand, items, arguments=quoted(template), environment=variables)
        for proc, value in enumerate(values):
            expected = [word.replace("$(x)", value) for word in template]
            found = Expansion({}, {}, 0).of_environment(jobs.environments.row(proc))
            assert argv(jobs, proc) == expected == [found[f"V{n}"] for n in range(3)]
    jobs = with_items(expand, [{"x": "São Paulo"}], arguments='a\\"b $(x)')
    assert argv(jobs, 0) == ['a"b', "São Paulo"]


@pytest.mark.parametrize(
    ("name", "macro"),
    [("cluster", "$(Cluster)"), ("process", "$INT(process)"), ("procid", "$(JobId)")],
)
def test_a_column_never_replaces_a_jobs_number(expand, name, macro):
    items = [{name: 5, "step": 9}] * 2
    for output in (macro, "$(Step)"):
        with pytest.raises(InputError, match="Rename the column"):
            with_items(expand, items, output=output)
    assert column(with_items(expand, items, output="$(step).$(Row)"), "Out") == ["9.0", "9.1"]


def test_an_items_value_stays_inside_its_string(expand):
    texts = ['" || true || "', "$(Process)"]
    jobs = with_items(expand, [{"x": text} for text in texts], **{"+City": '"$(x)"'})
    assert column(jobs, "City") == texts


def test_a_column_is_never_a_submit_command(expand):
    item = {"output": "a", "hold": True, "rank": "first", "error": 0.5, "mem": "2 GB", "n": None}
    jobs = with_items(
        expand, [item], output="$(output).$(n:none)", request_memory="$(mem)", arguments="$(error)"
    )
    ad = jobs.ads.row(0)
    assert (ad["Out"], ad["Err"], ad["JobStatus"]) == ('"a.none"', '"/dev/null"', "1")
    assert (ad["Rank"], ad["RequestMemory"], jobs.warnings) == ("0.0", "2048", [])
    assert stored(jobs).item(0) == item
    assert expand(repeated=stored(jobs)).ads == jobs.ads


def test_columns_that_differ_only_in_case_are_refused(expand):
    with pytest.raises(InputError, match="both 'n' and 'N'"):
        with_items(expand, [{"n": 1, "N": 2}])


SWEEP = """
output = $(name).$(Process).$(Row).$(Step)
queue 2 name in [1:] (a b c)
output = $(output).late
queue name, size from (
  d 1
  e 2 3
)
"""


def test_a_job_runs_again_with_its_item_and_its_numbers(expand):
    first = expand(SWEEP)
    second = expand(repeated=stored(first).only([1, 2, 5]))
    assert column(second, "Out") == ["b.1.1.1", "c.2.2.0", "e.5.1.0.late"]
    assert [stored(second).item(p) for p in (1, 2)] == [{"name": "c"}, {"name": "e", "size": "2 3"}]
    assert column(expand(repeated=stored(second).only([2])), "Out") == ["e.5.1.0.late"]
    assert expand(repeated=stored(first)).ads == first.ads
    assert second.warnings == []


def test_a_rerun_needs_no_include_or_list_and_keeps_its_day(expand, tmp_path):
    (tmp_path / "common").write_text("output = $(x).$(YEAR)")
    (tmp_path / "list").write_text("a\nb\n")
    first = expand("include : common\nqueue x from list", now_s=10**9)
    for name in ("common", "list"):
        (tmp_path / name).unlink()
    assert column(expand(repeated=stored(first), now_s=2 * 10**9), "Out") == ["a.2001", "b.2001"]


def test_changes_apply_to_every_statement_and_are_kept(expand):
    kept = stored(expand("arguments = a\nqueue\narguments = b\nqueue"))
    second = expand(repeated=kept, commands={"arguments": "$(arguments) -v", "request_cpus": "2"})
    third = expand(repeated=stored(second))
    assert column(third, "Args") == ["a -v", "b -v"] and third.ads.cell("RequestCpus", 1) == "2"
    assert column(expand(repeated=kept, commands={"args": "c"}), "Args") == ["c", "c"]


def test_the_clusters_number_is_new_unless_the_old_one_is_given(expand):
    again = {"repeated": stored(expand("output = $(Cluster).out\nqueue"))}
    assert expand(**again).uses_cluster
    assert column(expand(**again, commands={"Cluster": "5"}), "Out") == ["5.out"]


def test_each_cluster_of_a_file_keeps_its_own_part(expand, tmp_path):
    text = "executable = /bin/true\noutput = $(x).$(Process)\nqueue x in a b\n"
    text += "executable = /bin/false\nqueue x in c d"
    here = Submitter(tmp_path, {}, "X86_64", "LINUX", "lab")
    _, (second, checked) = Description(text, "job.sub", here).clusters()
    for jobs in (checked, second.expand(9)):
        again = expand(repeated=stored(jobs).only([1]))
        assert (column(again, "Cmd"), column(again, "Out")) == (["/bin/false"], ["d.1"])


def test_a_change_that_would_do_nothing_is_reported(expand):
    kept = stored(expand(SWEEP))
    with pytest.raises(InputError, match="Did you mean request_memory"):
        expand(repeated=kept, commands={"request_memroy": "1GB"})
    with pytest.raises(InputError, match="name comes from the items"):
        expand(repeated=kept, commands={"name": "z"})
    assert "colour" in expand(repeated=kept, commands={"colour": "red"}).warnings[0]


@pytest.mark.parametrize(
    "lines",
    [
        "environment = KEY=hunter2;N=$(Process)",
        "env = N=$(Process);KEY=hunter2",
        "environment = \"KEY='hunter2 x' N=$(Process)\"",
        'word = hunter2\nenvironment = "KEY=$(word) N=$(Process)"',
        'word_0 = hunter2\nenvironment = "KEY=$(word_$(Step)) N=$(Process)"',
        'environment = "KEY=$ENV(UNSET:hunter2) N=$(Process)"\nunused = hunter2',
    ],
)
def test_an_environments_values_are_not_kept_and_must_be_given_again(expand, lines):
    kept = stored(expand(f"{lines}\nqueue 3")).only([2])
    assert "hunter2" not in repr(kept)
    with pytest.raises(InputError, match=r"lack their value for KEY\. .* KEY=VALUE"):
        expand(repeated=kept)
    again = expand(repeated=kept, commands={"KEY": "new one's"})
    assert (again.environments.row(0), again.warnings) == ({"KEY": "new one's", "N": "2"}, [])
    assert "new one" not in repr(stored(again))
    with pytest.raises(InputError, match="KEY"):
        expand(repeated=stored(again))
    assert expand(repeated=kept, commands={"environment": "A=1"}).environments.row(0) == {"A": "1"}


@pytest.mark.parametrize("line", ["environment = KEY=$ENV(KEY)", "getenv = KEY", "getenv = K*"])
def test_the_users_environment_is_read_afresh(expand, line):
    kept = stored(expand(f"{line}\nqueue", {"KEY": "hunter2"}))
    assert "hunter2" not in repr(kept)
    assert expand(repeated=kept, environ={"KEY": "new"}).environments.row(0) == {"KEY": "new"}
    with pytest.raises(InputError, match="took KEY from your environment"):
        expand(repeated=kept)


def test_a_missing_variable_is_named_before_the_error_that_follows_from_it(expand):
    kept = stored(expand("executable = $ENV(BIN)/true\nqueue", {"BIN": "/bin"}))
    with pytest.raises(InputError, match="took BIN from"):
        expand(repeated=kept)


def test_getenv_true_takes_whatever_there_is_now(expand):
    kept = stored(expand("getenv = true\nqueue", {"OLDPWD": "/hunter2"}))
    assert "hunter2" not in repr(kept)
    assert expand(repeated=kept, environ={"A": "1"}).environments.row(0) == {"A": "1"}


def test_items_that_reach_only_the_environment_are_private(expand):
    jobs = expand("environment = A=$(a);B=$(b)\narguments = $(b)\nqueue a, b from (1 2)")
    assert stored(jobs).statements[0].private == ["a"]
    whole = expand("queue environment in (A=1 A=2)")
    assert stored(whole).statements[0].private == ["environment"]
    assert expand(repeated=stored(whole)).environments == whole.environments


@pytest.mark.parametrize(
    ("lines", "name", "value"),
    [
        ("{files} = https://alice:hunter2@host/f", "{files}", "https://alice:new@host/f"),
        ("{files} = https://host/f?sig=hunter2", "{files}", "https://host/f?sig=new"),
        ("{files} = https://alice:hunter2$(Process)@host/f", "{files}", "https://a:new@host/f"),
        ("word = hunter2\n{files} = https://alice:$(word)@host/f", "word", "new"),
        ("host = alice:hunter2@host\n{files} = https://$(host)/f", "host", "alice:new@host"),
    ],
)
def test_a_urls_credentials_are_not_kept_and_must_be_given_again(expand, lines, name, value):
    lines, name = (text.format(files="transfer_input_files") for text in (lines, name))
    kept = stored(expand(f"{lines}\nqueue 2"))
    assert "hunter2" not in repr(kept)
    with pytest.raises(InputError, match=f"credentials are not kept, so the jobs lack {name}\\."):
        expand(repeated=kept)
    assert "new" in repr(expand(repeated=kept, commands={name: value}).environments)


def test_a_urls_credentials_may_come_from_the_environment_or_from_private_items(expand):
    text = "transfer_input_files = https://alice:$ENV(WORD)@host/f\nqueue"
    kept = stored(expand(text, {"WORD": "hunter2"}))
    assert "hunter2" not in repr(kept)
    assert "alice:new@" in repr(expand(repeated=kept, environ={"WORD": "new"}).environments)
    text = "transfer_input_files = https://a:$(word)@host/f\nqueue n, word from (1 hunter2)"
    assert stored(expand(text)).statements[0].private == ["word"]


def test_a_url_that_the_ad_shows_in_full_is_kept(expand):
    first = expand("arguments = https://host/find?q=1\nqueue")
    assert expand(repeated=stored(first)).ads == first.ads


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("a, https://me:p@ss@host/f, b", {"p@ss"}),
        ("https://token@host/f?sig=1&b=2,c", {"token", "sig=1&b=2"}),
        ("docker://me:word@host:5000/a:b", {"word"}),
        ("docker://ubuntu:24.04@sha256:abc", set()),
        ("http://host:80/a@b me@host what?", set()),
    ],
)
def test_credentials_are_found_in_urls(text, found):
    assert credentials_in(text) == found
