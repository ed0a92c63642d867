"""The numbers that the processes of one server share. A single process uses the same code."""

import math
import mmap
import os
import time
from collections.abc import Hashable
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

from radvqa.utils.memory import create_memory_file

# After this long, a process stops waiting for the others, one of which may be stuck.
AGREEMENT_TIMEOUT_S = 10

_FLOAT_BYTES = 8


class Column:
    """One number for each process. A process writes only its own, so its share can be reset if it dies."""

    def __init__(self, state: SharedState) -> None:
        self._state = state
        # A forked process shares an anonymous mapping.
        self.values = memoryview(mmap.mmap(-1, _FLOAT_BYTES * state.process_count)).cast("d")

    @property
    def own(self) -> float:
        return self.values[self._state.process_index]

    @own.setter
    def own(self, value: float) -> None:
        self.values[self._state.process_index] = value

    @property
    def total(self) -> float:
        return sum(self.values)


class SemaphoreColumns(NamedTuple):
    """Each process's weight in use, and the arrival time and weight of its first waiter."""

    used_weight: Column
    waiter_time: Column
    waiter_weight: Column


class _ProcessLock:
    """Excludes other processes, but not other threads. The kernel releases it if its holder is killed."""

    def __init__(self) -> None:
        self._descriptor = create_memory_file("radvqa-lock")

    def __enter__(self) -> None:
        os.lockf(self._descriptor, os.F_LOCK, 0)

    def __exit__(self, *_: object) -> None:
        os.lockf(self._descriptor, os.F_ULOCK, 0)


class SharedState:
    """Created before the processes are forked. Each then sets its `process_index`.

    Attributes:
        lock: An event loop holds it from checking a total against a limit until it has added its share.
    """

    def __init__(self, process_count: int = 1) -> None:
        self.process_count = process_count
        self.process_index = 0
        self.lock: AbstractContextManager[None] = _ProcessLock() if process_count > 1 else nullcontext()
        self._columns: list[Column] = []
        self.process_id = self._add_column()
        self.exited_cpu_s = self._add_column()
        self.request_count = self._add_column()
        self.upload_memory_bytes = self._add_column()
        self.upload_disk_bytes = self._add_column()
        self.upload_contention_end_time = self._add_column()
        self.slots = SemaphoreColumns(*(self._add_column() for _ in SemaphoreColumns._fields))
        self.decode_budget = SemaphoreColumns(*(self._add_column() for _ in SemaphoreColumns._fields))
        self.routing_fingerprint = self._add_column()

    def reset_process(self, process_index: int) -> None:
        """Return everything that an exited process held."""
        for column in self._columns:
            column.values[process_index] = 0

    def _add_column(self) -> Column:
        self._columns.append(Column(self))
        return self._columns[-1]


class _Proposal[Value](NamedTuple):
    value: Value
    fingerprint: float
    timeout_time: float


class AgreedValue[Value]:
    """A value that each process builds by itself, and that changes in all of them at the same moment."""

    def __init__(self, fingerprints: Column, value: Value) -> None:
        self._fingerprints = fingerprints
        self._current = self._proposed = _Proposal(value, 0, -math.inf)

    def propose(self, value: Value, identity: Hashable) -> None:
        """Use `value` once all processes have proposed the same `identity`. The first is used at once."""
        fingerprint = float(hash(identity))  # Forked processes hash alike.
        timeout_time = self._proposed.timeout_time
        if self._proposed.fingerprint not in (0, fingerprint):
            timeout_time = time.monotonic() + AGREEMENT_TIMEOUT_S
        self._proposed = _Proposal(value, fingerprint, timeout_time)
        self._fingerprints.own = fingerprint

    def get(self) -> Value:
        proposed = self._proposed
        if proposed is not self._current and (
            time.monotonic() > proposed.timeout_time
            or all(fingerprint in (0, proposed.fingerprint) for fingerprint in self._fingerprints.values)
        ):
            self._current = proposed
        return self._current.value
