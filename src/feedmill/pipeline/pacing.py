"""How large a loader's tasks are, how many threads work on them, and how far ahead.

All of it is learnt from the tasks that have been done, and kept from epoch to epoch.
"""

import contextlib
import functools
import time
from collections.abc import Callable, Generator
from typing import NamedTuple

from feedmill.core.plan import Plan, row_size
from feedmill.pipeline.tasks import Prepared, Preparer, SharedBatch, Task
from feedmill.pipeline.workers import PoolSize

_TASK_SECONDS = 0.004
_TASK_BYTES = 4 << 20
_MOST_BATCHES = 1024
_PROCESS_TASK_SECONDS = 0.05  # A process rests between tasks, while its result is fetched.
_LEAST_PIECE_SECONDS = 0.016
_LEAST_PIECE_BYTES = 2 << 20  # Decides until something has been timed.
_BATCHES_AT_ONCE = 4  # Of those that threads share. Fewer would mean smaller pieces, and more GIL.
_BYTES_AHEAD = 512 << 20


class Pace:
    def __init__(
        self, plan: Plan, batch_size: int, workers: int, *, is_tuned: bool, in_processes: bool
    ) -> None:
        self.most_workers = workers
        self._tuner = ThreadTuner(workers) if is_tuned and workers > 1 else None
        self._batch_size = batch_size
        self._in_processes = in_processes
        self._is_row_wise = plan.is_row_wise
        self._affordable_length = 1
        self._batches_drawn = 0
        self._task_bytes = 0
        # Asking a source for its rows' size may cost a read, and with no steps it is seldom needed.
        batch_bytes = row_size(plan.source) * batch_size if plan.row_wise_steps else 0
        self._worthwhile_pieces = batch_bytes // _LEAST_PIECE_BYTES

    @property
    def workers(self) -> int:
        return self._tuner.threads if self._tuner else self.most_workers

    def task_length(self) -> int:
        """It grows in each pass: the first batch comes soon, and a short epoch is still shared."""
        return min(self._affordable_length, 1 + 2 * self._batches_drawn // max(1, self.workers))

    def limits(self) -> PoolSize:
        workers = self.workers
        affordable = _BYTES_AHEAD // self._task_bytes if self._task_bytes else 0
        return PoolSize(workers, max(workers + 1, min(2 * workers, affordable)))

    def jobs(self, tasks: Generator[Task], preparer: Preparer) -> Generator[Callable[[], Prepared]]:
        """The tasks, or pieces of them, as calls for the threads to make."""
        with contextlib.closing(tasks):
            for task in tasks:
                # The caller is waiting for a pass's first batches, so all threads share each.
                at_once = 1 if self._batches_drawn < _BATCHES_AT_ONCE else _BATCHES_AT_ONCE
                pieces = min(-(-self.workers // at_once), self._worthwhile_pieces, len(task.rows))
                self._batches_drawn += len(task.ends)
                if pieces < 2 or len(task.ends) > 1 or self._in_processes:
                    yield functools.partial(preparer.prepare, task)
                else:
                    shared = SharedBatch(preparer, task, pieces)
                    yield from (functools.partial(shared.prepare, n) for n in range(pieces))

    def run(self, job: Callable[[], Prepared]) -> Prepared:
        """Do a job, and learn from what it cost."""
        prepared = job()
        if prepared.rows and not prepared.error:
            # Where all steps are row-wise, a task runs as much Python whatever its size, so it is
            # made large. Results of 32 MiB, though, malloc would map afresh each time.
            scale = (4 if self.workers < 8 else 7) if self._is_row_wise else 1
            seconds = _PROCESS_TASK_SECONDS if self._in_processes else _TASK_SECONDS * scale
            growth = min(
                seconds / (prepared.seconds + 1e-9), _TASK_BYTES * scale / (prepared.size + 1)
            )
            batches = prepared.rows / self._batch_size
            self._affordable_length = max(1, min(int(batches * growth), _MOST_BATCHES))
            self._task_bytes = prepared.size
            pieces = prepared.row_wise_seconds / batches / _LEAST_PIECE_SECONDS
            self._worthwhile_pieces = int(pieces)
        return prepared

    def begin_pass(self) -> None:
        self._batches_drawn = 0
        if self._tuner:
            self._tuner.begin_period()

    def delivered(self, prepared: Prepared, waited: float) -> None:
        """The caller has got a result, after waiting so many seconds for it."""
        if self._tuner:
            self._tuner.delivered(prepared.rows, waited)


class Period(NamedTuple):
    """What was seen over some time with one number of threads."""

    rate: float  # Rows a second.
    waiting: float  # The share of the time that the caller waited.
    busy_cores: float


class ThreadTuner:
    """Finds how many threads a job is quickest with, starting from the most.

    Threads that wait for the GIL slow each other down, and those that wait for storage do not.
    Only trying tells them apart: half or twice as many are given a period, and stay if they did
    better. Trials that fail come ever more rarely.
    """

    _PERIOD_SECONDS = 0.04
    _RESULTS_PER_THREAD = 8  # In a period. Results come in bursts, so fewer would say little.
    _LONGEST_REST = 64

    def __init__(self, most: int) -> None:
        self.threads = self._most = most
        self._before_trial: tuple[int, float] | None = None  # The threads, and their rate.
        self._tries_fewer = True
        self._rest, self._next_rest = 0, 1  # In periods.
        self.begin_period()

    def begin_period(self) -> None:
        self._results = -2 * self.threads  # Those under way say nothing of the new number.
        self._rows, self._waited = 0, 0.0
        self._started, self._cpu_started = 0.0, 0.0

    def delivered(self, rows: int, waited: float) -> None:
        self._results += 1
        if self._results == 0:
            self._started, self._cpu_started = time.perf_counter(), time.process_time()
        if self._results <= 0:
            return
        self._rows += rows
        self._waited += waited
        seconds = time.perf_counter() - self._started
        if self._results >= self._RESULTS_PER_THREAD * self.threads and (
            seconds >= self._PERIOD_SECONDS
        ):
            cpu = time.process_time() - self._cpu_started
            self.judge(Period(self._rows / seconds, self._waited / seconds, cpu / seconds))
            self.begin_period()

    def judge(self, period: Period) -> None:
        """Set the threads for the next period."""
        if self._before_trial:
            (threads, rate), self._before_trial = self._before_trial, None
            if period.rate < rate * (0.98 if self.threads < threads else 1.03):
                self.threads, self._tries_fewer = threads, self.threads > threads
                self._rest = self._next_rest
                self._next_rest = min(2 * self._next_rest, self._LONGEST_REST)
                return
        if self._rest:
            self._rest -= 1
            return
        # Where the caller sets the pace, fewer threads would look as good and leave no reserve.
        may_shrink = (
            self.threads > 1 and period.waiting > 0.5 and period.busy_cores < 0.8 * self.threads
        )
        may_grow = self.threads < self._most and period.waiting > 0.01
        if may_shrink or may_grow:
            self._before_trial = self.threads, period.rate
            self._tries_fewer = may_shrink and (self._tries_fewer or not may_grow)
            more = min(2 * self.threads, self._most)
            self.threads = -(-self.threads // 2) if self._tries_fewer else more
