import pytest

from lull_formats.pbs.figures import Digits
from lull_formats.pbs.rows import of_total
from lull_formats.pbs.usage import Total
from lull_services.web import wording


@pytest.mark.parametrize(
    ("ms", "text"),
    [(14_000, "14 core seconds"), (60_000, "1 core minute"), (7_200_000, "2 core hours")],
)
def test_little_core_time_is_not_rounded_to_zero(ms, text):
    assert wording.core_time(ms) == text


def test_a_few_seconds_show_in_hours():
    lines = [of_total(Total(1, 0, 1, s, s, s, s, 0, 0), None) for s in (0, 14, 5400)]
    assert [Digits.of([one]).text(one, "wall_s") for one in lines] == ["0.00", "0.0039", "1.50"]
