"""The batching policy, on an injected clock."""

import pytest

from radvqa.engine.scheduler import BURST_WINDOW_S, Scheduler


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


def create_scheduler(clock, jobs="", worker_count=2, max_batch_size=4):
    """A job is a letter, and its batch key is the letter's case."""
    scheduler = Scheduler(worker_count, clock)
    for job in jobs:
        scheduler.add(job, job.isupper(), max_batch_size)
    return scheduler


def get_jobs(batch):
    return "".join(entry.job for entry in batch.entries)


def test_schedule_with_an_empty_queue_returns_none(clock):
    assert create_scheduler(clock).schedule() is None


def test_schedule_divides_the_queue_among_idle_workers(clock):
    scheduler = create_scheduler(clock, "abcde")

    assert [get_jobs(scheduler.schedule()) for _ in range(2)] == ["abc", "de"]


def test_schedule_limits_the_batch_size(clock):
    scheduler = create_scheduler(clock, "abcdef", worker_count=1)

    assert (get_jobs(scheduler.schedule()), scheduler.queue_depth) == ("abcd", 2)


def test_schedule_batches_one_key_and_keeps_the_order_of_the_rest(clock):
    scheduler, batches = create_scheduler(clock, "aBcDeF", worker_count=1, max_batch_size=2), []
    while batch := scheduler.schedule():
        batches.append(get_jobs(batch))
        scheduler.finish(batch)

    assert batches == ["ac", "BD", "e", "F"]


def test_schedule_gives_all_cores_only_outside_a_burst(clock):
    scheduler = create_scheduler(clock, "ab")
    overlapping = [scheduler.schedule(), scheduler.schedule()]
    clock.now += 1
    for batch in overlapping:
        scheduler.finish(batch)

    later = []
    for delay_s in (BURST_WINDOW_S / 2, BURST_WINDOW_S):
        clock.now += delay_s
        scheduler.add("c", False, 4)
        later.append(scheduler.schedule())
        scheduler.finish(later[-1])

    assert [batch.use_all_cores for batch in overlapping + later] == [False, False, False, True]


def test_low_priority_job_waits_for_newer_normal_jobs(clock):
    scheduler = create_scheduler(clock, worker_count=1)
    scheduler.add("s", False, 4, low_priority=True)
    scheduler.add("a", False, 4)

    first = scheduler.schedule()
    scheduler.finish(first)

    assert (get_jobs(first), get_jobs(scheduler.schedule())) == ("a", "s")


def test_low_priority_jobs_occupy_one_worker_and_never_all_cores(clock):
    scheduler = create_scheduler(clock, worker_count=3)
    for job in "stu":
        scheduler.add(job, False, 1, low_priority=True)

    assert not scheduler.schedule().use_all_cores
    assert (scheduler.schedule(), scheduler.queue_depth) == (None, 0)


def test_low_priority_job_waits_while_a_request_has_all_cores(clock):
    scheduler = create_scheduler(clock, "a")
    batch = scheduler.schedule()
    scheduler.add("s", False, 4, low_priority=True)

    assert batch.use_all_cores and scheduler.schedule() is None
    scheduler.finish(batch)
    assert get_jobs(scheduler.schedule()) == "s"


def test_remove_drops_only_matching_queued_jobs(clock):
    scheduler = create_scheduler(clock, "abc", worker_count=1)

    assert scheduler.remove(lambda job: job == "b") == ["b"]
    assert get_jobs(scheduler.schedule()) == "ac"


def test_durations_come_from_the_clock(clock):
    scheduler = create_scheduler(clock, "a")
    clock.now = 2
    batch = scheduler.schedule()
    clock.now = 7

    assert (batch.entries[0].queued_at, batch.started_at, scheduler.get_longest_batch_s()) == (0, 2, 5)
    assert (scheduler.finish(batch), scheduler.get_longest_batch_s()) == (5, 0)
