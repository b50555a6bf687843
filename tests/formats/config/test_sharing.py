"""The pool's settings for preemption and for the length of the queue."""

import pytest

from lull_formats.config import DesktopSettings, PoolSettings, advice_on, desktop_config
from lull_formats.config.queue_sizes import QueueSizes
from lull_formats.errors import InputError


def read(folder, text, memory_mb=16_000):
    (folder / "pool.conf").write_text(text)
    detected = {"DETECTED_MEMORY": str(memory_mb), "DETECTED_CPUS": "2"}
    return desktop_config("Personal", [folder / "pool.conf"], {}, detected)


@pytest.mark.parametrize(("memory_mb", "most"), [(16_000, 8_000_000), (1000, 1_100_000)])
def test_the_defaults_admit_a_million_and_follow_the_servers_memory(tmp_path, memory_mb, most):
    settings = PoolSettings.of(read(tmp_path, "", memory_mb))
    assert settings.sizes == QueueSizes(1_000_000, 2_000_000, most, 100_000, 2**31 - 1, 2**31 - 1)
    assert (settings.shares.preemption_delay_s, settings.shares.preemption_requirements) == (
        120,
        "",
    )


def test_htcondors_own_defaults_are_read_without_a_warning(tmp_path):
    text = """
        MAX_JOBS_PER_OWNER = 100000
        MAX_JOBS_RUNNING = MIN({$(DETECTED_MEMORY), 10000})
        PREEMPTION_REQUIREMENTS = False
        PREEMPTION_RANK = (RemoteUserPrio * 1000000) - ifThenElse(isUndefined(T), 0, T)
        CHECKPOINT_PREEMPTION_DELAY = never
    """
    config = read(tmp_path, text)
    assert list(advice_on(config, DesktopSettings.of(config))) == []
    settings = PoolSettings.of(config)
    assert (settings.sizes.per_owner, settings.sizes.running) == (100_000, 10_000)
    assert (settings.shares.preemption_delay_s, settings.shares.preemption_requirements) == (
        None,
        "",
    )


@pytest.mark.parametrize(
    "line",
    [
        "MAX_JOBS_PER_OWNER = many",
        "PREEMPTION_REQUIREMENTS = A >",
        "CHECKPOINT_PREEMPTION_DELAY = -1",
    ],
)
def test_a_bad_value_is_refused_with_its_line(tmp_path, line):
    with pytest.raises(InputError, match=r"pool\.conf, line 1"):
        PoolSettings.of(read(tmp_path, line))


def test_a_misspelt_attribute_is_warned_of(tmp_path):
    config = read(tmp_path, "PREEMPTION_REQUIREMENTS = RemoteUsrPrio > SubmitterUserPrio")
    (warning,) = advice_on(config, DesktopSettings.of(config))
    assert "reads RemoteUsrPrio" in warning and "RemoteUserPrio" in warning
