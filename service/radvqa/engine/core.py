"""The engine core of one device: worker threads that run the scheduler's batches."""

import threading
from concurrent.futures import Future
from dataclasses import dataclass

from radvqa.engine.messages import CoreStats, ModelInput, ModelOutput, RequestStats
from radvqa.engine.model_runner import ModelRunner
from radvqa.engine.scheduler import Scheduler
from radvqa.errors import DeviceFailedError, Unavailable

_STOP_TIMEOUT_S = 5


@dataclass(eq=False, slots=True)
class _Job:
    runner: ModelRunner
    model_input: ModelInput
    future: Future[ModelOutput]


class EngineCore:
    """Its workers serve every loaded model, so models never compete for the device."""

    def __init__(self, worker_count: int) -> None:
        self._scheduler = Scheduler[_Job](worker_count)
        self._condition = threading.Condition()
        self._workers = [
            threading.Thread(target=self._run_worker, name="radvqa-engine", daemon=True)
            for _ in range(worker_count)
        ]
        self._is_stopped = False
        self._has_device_failed = False

    def start(self) -> None:
        for worker in self._workers:
            worker.start()

    def stop(self) -> None:
        """Fail the queued inputs, and wait for the running batches."""
        with self._condition:
            self._is_stopped = True
            jobs = self._scheduler.remove(lambda job: True)
            self._condition.notify_all()
        for job in jobs:
            if job.future.set_running_or_notify_cancel():
                job.future.set_exception(_build_stopped_error())
        for worker in self._workers:
            worker.join(_STOP_TIMEOUT_S)

    def submit(self, runner: ModelRunner, model_input: ModelInput, low_priority: bool) -> Future[ModelOutput]:
        future = Future[ModelOutput]()
        future.add_done_callback(self._drop_if_canceled)
        with self._condition:
            if self._is_stopped:
                raise _build_stopped_error()
            self._scheduler.add(
                _Job(runner, model_input, future), runner, runner.max_batch_size, low_priority
            )
            self._condition.notify()
        return future

    def get_stats(self) -> CoreStats:
        is_healthy = not self._has_device_failed and all(worker.is_alive() for worker in self._workers)
        with self._condition:
            return CoreStats(self._scheduler.queue_depth, self._scheduler.get_longest_batch_s(), is_healthy)

    def _drop_if_canceled(self, future: Future[ModelOutput]) -> None:
        if future.cancelled():
            with self._condition:
                self._scheduler.remove(lambda job: job.future is future)

    def _run_worker(self) -> None:
        while not self._is_stopped:
            # A call of its own, so that an idle worker holds no image and no unloaded model.
            self._run_next_batch()

    def _run_next_batch(self) -> None:
        with self._condition:
            while (batch := self._scheduler.schedule()) is None:
                if self._is_stopped:
                    return
                self._condition.wait()
        entries = [entry for entry in batch.entries if entry.job.future.set_running_or_notify_cancel()]
        results = self._run_jobs([entry.job for entry in entries], batch.use_all_cores) if entries else []
        with self._condition:
            compute_s = self._scheduler.finish(batch)
        for index, (entry, result) in enumerate(zip(entries, results, strict=True)):
            if isinstance(result, Exception):
                entry.job.future.set_exception(result)
            else:
                result.stats = RequestStats(
                    batch.started_at - entry.queued_at, compute_s, len(entries), index
                )
                entry.job.future.set_result(result)

    def _run_jobs(self, jobs: list[_Job], use_all_cores: bool) -> list[ModelOutput | Exception]:
        try:
            return [*jobs[0].runner.run([job.model_input for job in jobs], use_all_cores)]
        except DeviceFailedError as error:
            self._has_device_failed = True
            return [error] * len(jobs)
        except Exception as error:
            if len(jobs) == 1:
                return [error]
        # One at a time, so that only the input at fault fails.
        return [result for job in jobs for result in self._run_jobs([job], use_all_cores)]


def _build_stopped_error() -> Unavailable:
    return Unavailable("engine_stopped", "The engine has stopped. Send the request again.")
