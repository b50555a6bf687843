"""The rules by which jobs share a machine's energy."""

import random

import pytest

from lull_events.model.measures import Energy, Usage
from lull_workers.base.gpu import GpuDraw
from lull_workers.base.job_history import JobRun
from lull_workers.core import explain
from lull_workers.core.energy_prices import Interval, MeteredPrice, charged, reported, stated_price
from lull_workers.core.gpu_energy import CardEnergy

STATED = {"PowerIdleWatts": "20.0", "PowerBusyWatts": "100.0"}
HOUR_MS = 3_600_000


@pytest.mark.parametrize(
    ("jobs", "watt_hours"),
    [
        ([(4, 4)], [100]),
        ([(1, 1), (3, 3)], [25, 75]),
        ([(4, 0)], [20]),
        ([(1, 0), (1, 0.5), (0, 1)], [5, 15, 20]),
        ([(1, 0.5)] * 8, [12.5] * 8),  # NUM_CPUS is twice the hardware's
    ],
)
def test_stated_watts_give_what_one_would_compute_by_hand(jobs, watt_hours):
    """Each job holds some of 4 CPUs for an hour, and keeps some busy."""
    price = stated_price(STATED, 4, sum(held for held, _ in jobs))
    bills = [charged(Energy(), Usage(HOUR_MS, int(b * HOUR_MS)), held, price) for held, b in jobs]
    assert [bill.stated_mj / HOUR_MS for bill in bills] == watt_hours


def test_time_is_paid_for_once_and_waits_for_a_price():
    price, paid = stated_price(STATED, 4, 1), Energy()
    assert reported(Usage(1000), charged(paid, Usage(1000), 1, None)).energy is None
    for used in (Usage(1000, 600, 400), Usage(1000, 600, 400), Usage(900), Usage(2000, 1600, 400)):
        paid = charged(paid, used, 1, price)
    assert paid == Energy(stated_mj=50_000, wall_ms=2000, cpu_ms=2000)


@pytest.mark.parametrize("busy", ['"much"', "nan", "1e300", "5"])
def test_an_attribute_that_is_no_power_gives_no_price(busy):
    assert stated_price(STATED | {"PowerBusyWatts": busy}, 4, 1) is None


def taken(metered, seconds, watts, busy_cpus, is_undisturbed=True, job_cpus=1):
    """What a job pays in each second."""
    bills = []
    for _ in range(seconds):
        metered.note(Interval(1000, busy_cpus * 1000, watts * 1000), is_undisturbed)
        price = metered.take(job_cpus * 1000)
        bills.append(price and price.busy_watts * job_cpus)
    return bills


def test_jobs_alone_on_a_machine_pay_nearly_all_that_it_draws():
    assert 57 < taken(MeteredPrice(), 10, 60, 2, job_cpus=2)[-1] <= 60


def test_a_job_that_sleeps_does_not_pay_the_idle_draw_with_its_few_moments():
    assert taken(MeteredPrice(), 10, 10, 0.01, job_cpus=0.01)[-1] <= 0.1


def test_a_bill_is_the_same_whatever_the_owner_does():
    def bills(owners_watts, owners_cpus):
        metered = MeteredPrice()
        found = taken(metered, 13, 30, 1)
        found += taken(metered, 3, 30 + owners_watts, 1 + owners_cpus)  # not noticed yet
        found += taken(metered, 60, 30 + owners_watts, 1 + owners_cpus, is_undisturbed=False)
        return found + taken(metered, 20, 30, 1)

    assert bills(0, 0) == bills(200, 1) == bills(3, 6)
    assert bills(0, 0)[-1] > 28


def test_beside_an_owner_who_never_leaves_there_is_no_price():
    metered = MeteredPrice()
    assert set(taken(metered, 60, 90, 3, is_undisturbed=False)) == {None}
    metered.guess_for(0)
    assert metered.price is None


def test_a_price_that_had_to_fall_does_not_follow_the_meter_up_again():
    metered = MeteredPrice()
    taken(metered, 10, 80, 1)
    metered.rest()
    bills = [taken(metered, 1, watts, 1, is_undisturbed=False)[0] for watts in (20, 25, 21, 70)]
    assert len(set(bills)) == 1 and 19 < bills[0] <= 20


@pytest.mark.parametrize("seed", range(20))
def test_the_bills_never_add_up_to_more_than_the_meter(seed):
    chance, metered, counted_mj, billed_mj = random.Random(seed), MeteredPrice(), 0, 0
    for _ in range(2000):
        length_ms, cpus = chance.choice([2, 500]), chance.choice([0, 1, 8])
        interval = Interval(length_ms, length_ms * cpus, length_ms * chance.choice([0, 5, 300]))
        metered.note(interval, chance.random() < 0.99)
        metered.guess_for(length_ms)
        counted_mj += interval.used_mj
        price = metered.take(cpu_ms := chance.randint(0, interval.busy_ms * 2))
        billed_mj += price.busy_watts * cpu_ms if price else 0
        assert billed_mj <= counted_mj + 1e-3
    assert billed_mj


def test_a_counter_that_stands_still_gives_no_price():
    assert set(taken(MeteredPrice(), 20, 0, 1)) == {None}


def test_a_card_is_billed_for_the_time_that_the_job_has_run():
    card = CardEnergy(idle := GpuDraw(30, 1000, 1000))
    card.note(idle, is_owners=False)
    card.note(busy := GpuDraw(200, 1000, 1500), is_owners=False)
    assert [card.read_mj(since_ms) for since_ms in (0, 1400, 1600)] == [100_000, 20_000, 0]
    assert [card.unread_mj(since_ms, 1700) for since_ms in (0, 1600)] == [6000, 3000]
    card.note(busy, is_owners=False)
    assert card.read_mj(0) == 0


def test_the_owners_use_of_a_card_is_not_billed():
    card, bills = CardEnergy(GpuDraw(100, 0, 0)), []
    draws = [(100, False), (350, True), (290, True), (200, False), (110, False)]
    for second, (watts, is_owners) in enumerate(draws):
        card.note(GpuDraw(watts, second * 1000, second * 1000 + 1000), is_owners)
        bills.append(card.read_mj(0) / 1000)
    assert bills == [100, 100, 100, 100, 110]


def test_others_cannot_tell_from_a_jobs_energy_when_it_was_frozen():
    used = Usage(user_cpu_ms=5, energy=Energy(stated_mj=700, wall_ms=70_000))
    run = JobRun("1.0", "ada", "fit", 1, 128, 1000, 1070, used)
    assert explain.coarse_run(run).usage == Usage(user_cpu_ms=5)
