"""A Loader's worker processes, as the parent sees them.

The Loader's threads still draw the tasks and keep the order. Each hands its task to an idle
process, and waits for the answer.
"""

import contextlib
import dataclasses
import multiprocessing
import os
import pickle
import signal
import threading
import time
import weakref
from collections.abc import Iterator
from multiprocessing.connection import wait
from queue import SimpleQueue
from typing import Any

import cloudpickle

from feedmill.core.columns import Batch, join_batches
from feedmill.core.plan import Plan
from feedmill.pipeline.channel import Channel
from feedmill.pipeline.process_worker import serve
from feedmill.pipeline.tasks import Prepared, Preparer, Task

_CHECK_SECONDS = 0.1
_GRACE_SECONDS = 1.0  # For the task of a pass that was left, before its process is replaced.
_starting = threading.Lock()  # A fork in between would inherit the child's end of the pipe.


class WorkerTraceback(Exception):
    """The cause of an error that was raised in a worker process. Its text is the traceback."""


class _Worker:
    def __init__(self, plan: Plan) -> None:
        context = multiprocessing.get_context(
            # Asking for the default would fix it, and make a later set_start_method() fail.
            multiprocessing.get_start_method(allow_none=True)
            or multiprocessing.get_all_start_methods()[0]
        )
        self.needs_plan = context.get_start_method() != "fork"
        with _starting:
            ours, theirs = context.Pipe()
            self._process = context.Process(  # type: ignore[attr-defined]
                target=serve,
                args=(theirs, None if self.needs_plan else plan),
                name="feedmill-worker",
                daemon=True,
            )
            with theirs:
                self._process.start()
        self._channel = Channel(ours)
        self._is_introduced = False

    def is_alive(self) -> bool:
        return bool(self._process.is_alive())

    def ask(self, message: Any, pickled_plan: bytes, preparer: Preparer) -> Any:
        """The answer. If there is none, the process has ended when this raises."""
        channel = self._channel
        try:
            if not self._is_introduced:
                channel.offer_memory(self._process.pid)
                if self.needs_plan:
                    channel.connection.send_bytes(pickled_plan)
                self._is_introduced = True
            channel.connection.send(channel.pack(message))
            deadline = time.monotonic() + _GRACE_SECONDS
            while not wait([channel.connection], _CHECK_SECONDS):
                if not preparer.is_cancelled:
                    deadline = time.monotonic() + _GRACE_SECONDS
                if not self.is_alive() or time.monotonic() > deadline:
                    raise EOFError
            return channel.receive()
        except (EOFError, ConnectionError):
            self._process.join(_CHECK_SECONDS)
            raise RuntimeError(self._cause_of_death()) from None
        except BaseException:
            self.kill()
            raise

    def _cause_of_death(self) -> str:
        self.kill()
        code = self._process.exitcode or 0
        if code == -getattr(signal, "SIGKILL", 9):
            return (
                "a worker process was killed, most likely for lack of memory; use fewer workers "
                "or smaller batches"
            )
        how = f"signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exit code {code}"
        return (
            f"a worker process ended with {how}. Run without processes=True to see why. Where "
            "processes are spawned, a script needs `if __name__ == '__main__':` around its work."
        )

    def kill(self) -> None:
        self._process.kill()
        self._process.join()

    def close(self) -> None:
        self.kill()
        self._channel.close()


class ProcessPool:
    """Processes that live until the pool is dropped. Those that have died are replaced."""

    def __init__(self, plan: Plan, count: int) -> None:
        self._plan = plan
        self._count = count
        self._owner: int | None = None
        self._workers: list[_Worker] = []
        self._idle: SimpleQueue[_Worker] = SimpleQueue()
        self._pickled_plan = b""

    @contextlib.contextmanager
    def serving(self, local: Preparer) -> Iterator[Preparer]:
        """A preparer that does in the processes what `local` would do here."""
        if self._owner != os.getpid():  # A forked child starts workers of its own.
            self._owner, self._workers, self._idle = os.getpid(), [], SimpleQueue()
            weakref.finalize(self, _close_all, self._workers, self._owner)
        for _ in range(self._idle.qsize()):
            worker = self._idle.get()
            if worker.is_alive():
                self._idle.put(worker)
            else:
                self._workers.remove(worker)
                worker.close()
        while len(self._workers) < self._count:
            self._workers.append(worker := _Worker(self._plan))
            self._idle.put(worker)
        if self._workers[0].needs_plan and not self._pickled_plan:
            self._pickled_plan = _pickled(self._plan)
        try:
            yield _RemotePreparer(local.plan, local.batching, local.seed, local.epoch, pool=self)
        except KeyboardInterrupt:
            for worker in self._workers:
                worker.kill()
            raise

    def ask(self, message: Any, preparer: Preparer) -> Any:
        worker = self._idle.get()
        try:
            return worker.ask(message, self._pickled_plan, preparer)
        finally:
            self._idle.put(worker)


def _pickled(plan: Plan) -> bytes:
    try:
        return bytes(cloudpickle.dumps(plan))
    except Exception as error:
        error.add_note(
            "Processes that are not forked get a pickle of the dataset and its maps. Open files "
            "and make locks inside the map, or use threads."
        )
        raise


def _close_all(workers: list[_Worker], owner: int) -> None:
    if os.getpid() == owner:
        for worker in workers:
            worker.close()


@dataclasses.dataclass
class _RemotePreparer(Preparer):
    pool: ProcessPool = dataclasses.field(kw_only=True)

    def prepare(self, task: Task) -> Prepared:
        stored, error = None, None
        if task.read is not None and self.plan.source.prefers_scan:
            task, stored, error = self._read_here(task)
        if not task.ends or self.is_cancelled:
            return Prepared(task.ends, error=error)
        options = self.batching, self.seed, self.epoch
        try:
            answer = self.pool.ask((options, task._replace(read=None), stored), self)
        except RuntimeError as death:
            death.add_note(f"It was preparing the rows {task.rows[:4096].tolist()}.")
            raise
        prepared: Prepared = answer[0]
        prepared.error = error
        if failure := answer[1]:
            prepared.error, report = pickle.loads(failure)
            prepared.error.__cause__ = WorkerTraceback(f"\n\n{report}")
        return prepared

    def _read_here(self, task: Task) -> tuple[Task, Batch | None, Exception | None]:
        """A scan cannot be sent, but its rows can: those of the batches before any error."""
        with contextlib.suppress(Exception):
            return task, self.read(task, 0, len(task.rows)), None
        size, batches, error = self.batching.batch_size, [], None
        try:
            for start in range(0, len(task.ends) * size, size):
                batches.append(self.read(task, start, min(start + size, len(task.rows))))
        except Exception as raised:
            error = raised
        task = task._replace(rows=task.rows[: len(batches) * size], ends=task.ends[: len(batches)])
        return task, join_batches(batches) if batches else None, error
