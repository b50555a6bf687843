"""The layout of a workflow's graph, and its labels."""

import pytest
from msgspec.structs import replace

from lull_formats.dag.graph import Links
from lull_services.web import drawing
from lull_services.web.labels import MOST_COLUMNS, columns, labels_of
from tests.services.scheduler.test_workflows import chain, graph_of


def drawing_of(graph):
    return drawing.drawing_of(graph, Links.of(graph))


def test_a_drawing_folds_fans_and_long_chains():
    fans = [([0], [*range(1, 101)]), *(([n], [n + 100]) for n in range(1, 101))]
    drawn = drawing_of(graph_of(202, [*fans, ([*range(101, 201)], [201])]))
    assert ([len(box.nodes) for box in drawn.boxes], len(drawn.edges)) == ([1, 100, 100, 1], 3)
    assert [box.label for box in drawn.boxes] == ["n0", "n1 … n100", "n101 … n200", "n201"]
    tree = [([n // 3], [n + 1]) for n in range(4999)]
    for joins in (chain(5000), tree):
        boxes = drawing_of(graph_of(5000, joins)).boxes
        assert len({box.label for box in boxes}) == len(boxes)
        assert len(boxes) <= drawing.MOST_ROWS * drawing.MOST_IN_A_ROW
        assert sorted(node for box in boxes for node in box.nodes) == [*range(5000)]


def test_a_chain_of_thirty_steps_has_thirty_named_boxes():
    names = [f"step{n}" for n in range(1, 31)]
    boxes = drawing_of(replace(graph_of(30, chain(30)), names=names)).boxes
    assert [box.label for box in boxes] == names


@pytest.mark.parametrize(
    "name",
    [
        "{}" + "x" * 80,
        "x" * 80 + "{}",
        "x" * 40 + "{}" + "y" * 40,
        "解" * 40 + "{}" + "析" * 40,
    ],
)
@pytest.mark.parametrize("span", [0, 1])
def test_long_names_keep_the_part_in_which_they_differ(name, span):
    labels = labels_of([(name.format(n), name.format(n + span)) for n in (10, 20, 30)])
    assert max(map(columns, labels)) <= MOST_COLUMNS
    assert [str(n) in label for n, label in zip((10, 20, 30), labels, strict=True)] == [True] * 3


def test_names_that_part_in_several_places_still_get_labels_of_their_own():
    names = [f"{'x' * 40}{a}{'y' * 40}{b}{'z' * 40}" for a in "ab" for b in "cd"]
    labels = labels_of([(name, name) for name in names])
    assert len(set(labels)) == 4
    assert max(map(columns, labels)) <= MOST_COLUMNS
