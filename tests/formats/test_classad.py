from datetime import UTC, datetime, timedelta

import pytest

from lull_formats import classad
from lull_formats.errors import InputError


def value(text, **attributes):
    return classad.evaluate(classad.parse(text), classad.parse_attributes(attributes), now_s=86400)


def nested(wrap, times, text="a"):
    for _ in range(times):
        text = wrap.replace("@", text)
    return text


def test_in_the_old_syntax_a_backslash_stands_for_itself():
    ad = classad.parse_ad('# note\r\nPath = "C:\\new\\"\r\n\r\nSaid = "a \\"b\\" c"\r\n')
    assert [classad.lookup(name, ad) for name in ("path", "SAID")] == ["C:\\new\\", 'a "b" c']
    assert value('"C:\\new"') == "C:\new"
    with pytest.raises(InputError, match="line 2"):
        classad.parse_ad("A = 1\nB 2")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("time() + CurrentTime", 172800),
        ('absTime("2020-03-01T01:00:00+01:00")', datetime(2020, 3, 1, tzinfo=UTC)),
        ('absTime("2020-03-01Z") - absTime("2020-02-28Z")', timedelta(days=2)),
        ('relTime("1+02:03:04") * 2', timedelta(seconds=2 * 93784)),
        ('relTime("2h 30m") > relTime(8999)', True),
        ('formatTime(absTime(time(), 0), "%F")', "1970-01-02"),
        ('getDayOfWeek(absTime("2020-03-01Z"))', 0),
        ('absTime("soon")', classad.ERROR),
    ],
)
def test_times(text, expected):
    assert classad.to_python(value(text)) == expected


@pytest.mark.parametrize("text", ['relTime(real("INF"))', "absTime(0) + relTime(1e30)"])
def test_a_time_beyond_any_calendar_prints_as_an_error(text):
    assert classad.show_value(value(text)) == "error"


def doubling(wrap, first):
    return {"a0": first} | {f"a{n}": wrap.replace("@", f"a{n - 1}") for n in range(1, 61)}


LONG = '"' + "x" * 500_000 + '"'
COSTLY = {
    "sums": ("a60", doubling("@ + @", "1")),
    "strings": ("a60", doubling("strcat(@, @)", '"x"')),
    "lists": ("a60", doubling("{@, @}", "1")),
    "long comparisons": (" && ".join(["a == a"] * 10_000), {"a": LONG}),
    "printing an ad": (" && ".join(['string(MY) != ""'] * 5000), {"a": LONG}),
    "eval for ever": ("eval(a)", {"a": '"eval(a)"'}),
    "counts of counts": (nested("countMatches(1, @)", 60, "{}"), {}),
    "backtracking": (f'regexp("(a|aa)+$", "{"a" * 80}b")', {}),
    "many slow patterns": (" || ".join([f'regexp("(a|aa)+$", "{"a" * 20}b")'] * 3000), {}),
    "repeats of repeats": ('regexp("((a{999}){999}){999}", "a")', {}),
    "spaced repeats": ('regexp("((a{999}) {999}) {999}", "a", "x")', {}),
    "broken pattern": ('regexp("(", "a")', {}),
    "deep pattern": (f'regexp("{"(" * 5000}{")" * 5000}", "a")', {}),
    "long date": (f'absTime("20200101{" " * 500_000}1")', {}),
    "long chain": ("a0", {f"a{n}": f"a{n + 1}" for n in range(5000)}),
}


@pytest.mark.parametrize("name", COSTLY)
def test_what_would_take_for_ever_is_an_error(name):
    text, attributes = COSTLY[name]
    assert value(text, **attributes) is classad.ERROR


SHAPES = [
    "(@)",
    "-@",
    "{@}",
    "[a=@]",
    "f(@)",
    "1?@:2",
    "@.b",
    "@[0]",
    "(@*1+1<1&&1||1)",
    "(@.b.b.b.b)",
]


@pytest.mark.parametrize("shape", SHAPES)
def test_any_depth_is_either_usable_or_refused(shape):
    with pytest.raises(InputError, match="nested over"):
        for depth in range(1, 300):
            expr = classad.parse(nested(shape, depth))
            classad.evaluate(expr, {})
            classad.unparse(expr.tree)
    assert depth > 20


def test_a_long_flat_list_of_machines_is_no_depth():
    wanted = " || ".join(f'Machine == "desk{number}"' for number in range(3000))
    assert value(wanted, Machine='"DESK2999"') is True
