"""The state that API processes share. One process plays each of them in turn."""

import asyncio

import pytest

from radvqa.server import shared_state
from radvqa.server.semaphore import WeightedSemaphore
from radvqa.server.shared_state import AgreedValue, SharedState
from radvqa.utils.memory import HAS_MEMFD

pytestmark = pytest.mark.skipif(not HAS_MEMFD, reason="--workers needs memfd_create")


def test_semaphore_reserves_weight_for_earlier_waiter_in_other_process():
    state = SharedState(2)
    semaphore = WeightedSemaphore(4, state, state.slots)
    state.slots.waiter_time.values[1], state.slots.waiter_weight.values[1] = 1, 3

    assert not semaphore.try_acquire(2)
    assert semaphore.try_acquire(1)


def test_semaphore_waiter_is_granted_when_other_process_is_reset():
    state = SharedState(2)
    state.slots.used_weight.values[1] = 4

    async def wait_for_slot():
        waiter = asyncio.create_task(WeightedSemaphore(4, state, state.slots).acquire(1))
        await asyncio.sleep(0.01)
        assert not waiter.done()
        state.reset_process(1)
        await asyncio.wait_for(waiter, 60)

    asyncio.run(wait_for_slot())
    assert (state.slots.used_weight.total, state.slots.waiter_weight.total) == (1, 0)


@pytest.fixture
def propose():
    """Proposes a value as one of two processes, and returns what each of them then uses."""
    state = SharedState(2)
    values = [AgreedValue(state.routing_fingerprint, None) for _ in range(2)]

    def propose_value(process_index, value):
        state.process_index = process_index
        values[process_index].propose(value, identity=value)
        return [value.get() for value in values]

    propose_value(0, "blue")
    propose_value(1, "blue")
    return propose_value


def test_agreed_value_changes_once_all_processes_propose_it(propose):
    assert propose(0, "green") == ["blue", "blue"]
    assert propose(1, "green") == ["green", "green"]


def test_agreed_value_changes_after_timeout_without_other_process(propose, monkeypatch):
    monkeypatch.setattr(shared_state, "AGREEMENT_TIMEOUT_S", -1)

    assert propose(0, "green") == ["green", "blue"]
