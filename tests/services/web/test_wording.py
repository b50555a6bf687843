import pytest

from lull_formats.pbs.figures import Digits
from lull_formats.pbs.rows import of_total, with_hours
from lull_formats.pbs.usage import Total
from lull_services.web import wording


@pytest.mark.parametrize(
    ("ms", "text"),
    [(14_000, "14 core seconds"), (60_000, "1 core minute"), (7_200_000, "2 core hours")],
)
def test_little_core_time_is_not_rounded_to_zero(ms, text):
    assert wording.core_time(ms) == text


def test_little_memory_is_not_rounded_to_zero():
    assert [wording.memory(mb) for mb in (0, 0.25, 1)] == ["0 MB", "256 KB", "1 MB"]


def test_a_few_seconds_show_in_hours():
    lines = [of_total(Total(1, 0, 1, s, s, s, s, 0, 0), None) for s in (0, 14, 5400)]
    assert [Digits.of([one]).text(one, "wall_s") for one in lines] == ["0.00", "0.0039", "1.50"]


def test_gpus_and_checkpoints_have_the_same_figures_on_a_page_and_in_its_csv():
    total = Total(1, 0, 1, 9000, 0, 9000, 0, 18_000, 0, saved_s=900, gpu_busy_s=4500)
    row = with_hours(of_total(total, None))
    shown = [Digits.of([row]).text(row, key) for key in ("wall_x_gpus_s", "gpu_use", "saved_s")]
    assert shown == ["5.00", "25%", "0.25"]
    assert [row[key] for key in ("gpu_hours", "gpu_use", "saved_hours")] == [5, 0.25, 0.25]
