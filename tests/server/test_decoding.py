"""Admission to the decoder pool, with real worker processes that block on named pipes."""

import asyncio
import os
from pathlib import Path

import pytest

from radvqa.server.decoding import LARGE_DECODE_BUDGET_BYTES, SMALL_DECODE_BYTES, DecodeScheduler
from radvqa.server.semaphore import WeightedSemaphore
from radvqa.server.settings import Settings
from radvqa.server.shared_state import SharedState
from support.server import TIMEOUT_S

LARGE = SMALL_DECODE_BYTES + 1


@pytest.fixture
def decoders():
    scheduler = DecodeScheduler(Settings(decode_timeout_s=TIMEOUT_S), SharedState())
    scheduler.start(3)
    yield scheduler
    scheduler.stop()


def has_reader(pipe):
    try:
        os.close(os.open(pipe, os.O_WRONLY | os.O_NONBLOCK))  # The reader gets end of file.
    except OSError:
        return False
    return True


@pytest.mark.parametrize(("peak_bytes", "expected_count"), [(LARGE, 2), (LARGE_DECODE_BUDGET_BYTES, 1)])
def test_large_decodes_leave_one_worker_and_fit_budget(decoders, tmp_path, peak_bytes, expected_count):
    pipes = [tmp_path / str(index) for index in range(4)]

    async def run_calls():
        for pipe in pipes:
            os.mkfifo(pipe)
        tasks = [asyncio.create_task(decoders.run_call(peak_bytes, Path.read_bytes, pipe)) for pipe in pipes]
        await asyncio.sleep(0)
        assert await asyncio.wait_for(decoders.run_call(0, len, b"small"), 60) == 5
        assert not any(map(has_reader, pipes[expected_count:]))
        for pipe, task in zip(pipes, tasks, strict=True):
            await asyncio.to_thread(pipe.write_bytes, b"pixels")
            assert await task == b"pixels"

    asyncio.run(run_calls())


def test_semaphore_cancelled_waiter_unblocks_followers():
    async def run_waiters():
        state = SharedState()
        semaphore = WeightedSemaphore(4, state, state.slots)
        await semaphore.acquire(2)
        heavy, light = (asyncio.create_task(semaphore.acquire(weight)) for weight in (9, 1))
        await asyncio.sleep(0)
        assert not light.done()

        heavy.cancel()

        await asyncio.wait_for(light, TIMEOUT_S)
        assert semaphore.try_acquire(1) and not semaphore.try_acquire(1)

    asyncio.run(run_waiters())
