import random

from hypothesis import given
from hypothesis import strategies as st

from lull_events.model.ids import ranges_of
from lull_formats.table import Table, TableBuilder


def test_every_row_comes_back_as_it_went_in():
    dice = random.Random(1)

    def some(proc):
        return {n: dice.choice(("x", "x", f"o{proc}")) for n in "abc" if dice.random() < 0.8}

    for _ in range(300):
        builder, rows = TableBuilder(), []
        for _ in range(dice.randint(1, 3)):
            count, shared = dice.randint(1, 9), some(0)
            own = [some(len(rows) + n) for n in range(count)] if dice.random() < 0.5 else []
            builder.add(count, shared, own)
            rows += [shared | row for row in own or [{}] * count]
        table = builder.build()
        assert [table.row(proc) for proc in range(table.count)] == rows
        for proc, row in enumerate(rows):
            assert [table.cell(name, proc) for name in "abc"] == [row.get(name) for name in "abc"]
            assert sum(map(len, [*row, *row.values()])) <= table.widest_row()


def test_what_rows_share_is_stored_once():
    builder = TableBuilder()
    builder.add(
        5, {"Cmd": "c"}, [{"Out": f"{n}.{n}", "In": "i", "X": "ab"[n % 2]} for n in range(5)]
    )
    assert builder.build() == Table(
        5, {"Cmd": "c", "In": "i"}, {"X": [*"ababa"]}, {"Out": ["", ".", ""]}
    )


def test_a_pattern_that_breaks_late_loses_no_row():
    texts = [f"run3/o.{proc}" for proc in range(100)] + ["last"]
    for count, patterns in ((100, {"Out": ["run3/o.", ""]}), (101, {})):
        builder = TableBuilder()
        builder.add(count, {}, ({"Out": text} for text in texts[:count]))
        table = builder.build()
        assert [table.cell("Out", proc) for proc in range(count)] == texts[:count]
        assert table.patterns == patterns


@given(st.lists(st.sets(st.integers(0, 11)), max_size=8))
def test_each_job_has_its_latest_edit_and_the_spans_stay_apart(edits):
    table, expected = Table(12, {"A": "first"}), ["first"] * 12
    for number, procs in enumerate(edits):
        table = table.edited(ranges_of(sorted(procs)), {"A": str(number)})
        expected = [str(number) if proc in procs else expected[proc] for proc in range(12)]
    assert [table.cell("A", proc) for proc in range(12)] == expected
    bounds = [bound for span in table.edits.get("A", ()) for bound in span[:2]]
    assert bounds == sorted(bounds)
