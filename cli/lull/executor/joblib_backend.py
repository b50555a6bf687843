"""A backend that makes joblib, and so scikit-learn, run its tasks through an executor."""

from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any

from joblib.parallel import AutoBatchingMixin, ParallelBackendBase


class JoblibBackend(AutoBatchingMixin, ParallelBackendBase):  # type: ignore[misc]
    # joblib packs tasks until a batch takes this many seconds. Each batch starts a new Python.
    MIN_IDEAL_BATCH_DURATION, MAX_IDEAL_BATCH_DURATION = 10, 120
    default_n_jobs = -1
    supports_retrieve_callback = True

    def __init__(self, executor: Executor, slots: Callable[[], int]) -> None:
        super().__init__()
        self._executor, self._slots = executor, slots
        self._pending: set[Future[Any]] = set()

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        if n_jobs == 0:
            raise ValueError("n_jobs cannot be 0")
        if n_jobs and n_jobs > 0:
            return n_jobs
        return max(self._slots() + 1 + (n_jobs or -1), 2)  # with 1, joblib would run them here

    def submit(
        self, func: Callable[[], object], callback: Callable[[Future[Any]], None] | None = None
    ) -> Future[Any]:
        try:
            future = self._executor.submit(func)
        except Exception as error:  # joblib submits from callbacks, where it would go unnoticed
            (future := Future()).set_exception(error)
        self._pending.add(future)
        future.add_done_callback(self._pending.discard)
        if callback:
            future.add_done_callback(callback)
        return future

    def retrieve_result_callback(self, future: Future[Any]) -> object:
        return future.result()

    def abort_everything(self, ensure_ready: bool = True) -> None:
        for future in list(self._pending):
            future.cancel()

    def terminate(self) -> None:
        self.reset_batch_stats()
