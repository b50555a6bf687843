import pytest

from lull_services.web import wording


@pytest.mark.parametrize(
    ("ms", "text"),
    [(14_000, "14 core seconds"), (60_000, "1 core minute"), (7_200_000, "2 core hours")],
)
def test_a_young_pools_work_is_not_nothing(ms, text):
    assert wording.core_time(ms) == text


def test_a_few_seconds_show_in_hours():
    assert list(map(wording.hours, (0, 14, 5400))) == ["0.00", "0.0039", "1.50"]
