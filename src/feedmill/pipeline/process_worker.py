"""What runs in one of a Loader's worker processes."""

import contextlib
import functools
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import traceback
from multiprocessing.connection import Connection

import cloudpickle
import numpy as np

from feedmill.core.columns import Batch, join_batches, take_batch
from feedmill.core.plan import Plan
from feedmill.core.reseeding import reseeded, reseeding
from feedmill.core.steps import Draw
from feedmill.kernels.codes import Ints
from feedmill.kernels.hashing import MASK
from feedmill.pipeline.channel import Channel
from feedmill.pipeline.tasks import Prepared, Preparer, Task
from feedmill.storage import descriptors

_PARENT_CHECK_SECONDS = 0.5


def serve(connection: Connection, inherited_plan: Plan | None) -> None:
    """Answer each task with its batches, until the parent ends."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches all; the parent decides.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # A framework's handler may have been inherited.
    threading.Thread(target=_end_with_parent, args=(os.getppid(),), daemon=True).start()
    channel, plan, pickled_plan = Channel(connection), inherited_plan, b""
    with contextlib.suppress(EOFError, ConnectionError), descriptors.kept_open():
        channel.accept_memory()
        if plan is None:
            pickled_plan = connection.recv_bytes()
        _use_one_thread()
        while True:
            options, task, stored = channel.receive()
            try:
                if plan is None:
                    plan, pickled_plan = pickle.loads(pickled_plan), b""
                    _use_one_thread()
                if stored is not None:
                    task = task._replace(read=functools.partial(_copy_rows, stored))
                answer = channel.pack(_sendable(_ReseedingPreparer(plan, *options).prepare(task)))
            except Exception as error:
                answer = channel.pack(_sendable(Prepared(task.ends, error=error)))
            for stream in filter(None, (sys.stdout, sys.stderr)):
                stream.flush()  # Or what a map printed would be lost when the worker is killed.
            connection.send(answer)


def _copy_rows(stored: Batch, start: int, stop: int) -> Batch:
    """A copy, since the steps may change it, and after an error the rows are read again."""
    return take_batch(stored, np.arange(start, stop))


def _end_with_parent(started_by: int) -> None:
    """The parent's other children may hold its end of any pipe open, so look at both signs."""
    parent = multiprocessing.parent_process()
    while parent and parent.is_alive() and os.getppid() == started_by:
        parent.join(_PARENT_CHECK_SECONDS)
    os._exit(1)


def _use_one_thread() -> None:
    """The workers already fill the cores, and after a fork PyTorch's own threads would hang."""
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)


def _sendable(prepared: Prepared) -> tuple[Prepared, bytes | None]:
    """Pickling drops an error's traceback, and not every error survives it at all."""
    error, prepared.error = prepared.error, None
    if error is None:
        return prepared, None
    report = "".join(traceback.format_exception(error))
    try:
        pickle.loads(cloudpickle.dumps(error))
    except Exception:
        notes = getattr(error, "__notes__", [])
        error = RuntimeError(f"{type(error).__name__}: {error}")
        error.__notes__ = notes
    return prepared, cloudpickle.dumps((error, report))


class _ReseedingPreparer(Preparer):
    """Seeds the global generators, so that users' code draws the same for a row in any worker."""

    def read(self, task: Task, start: int, stop: int) -> Batch:
        if task.repeats is None or task.read is not None:
            with reseeding(self.seed, self.epoch, in_maps=False):
                return super().read(task, start, stop)
        # A source knows only a row's number, so the cycle stands in for the epoch.
        rows, cycles = task.rows[start:stop], task.repeats.cycles[start:stop]
        batches = []
        for cycle in np.unique(cycles).tolist():
            with reseeding(self.seed, cycle, in_maps=False):
                batches.append(self.plan.source.take(rows[cycles == cycle], self.plan.columns))
        if len(batches) == 1:
            return batches[0]
        return take_batch(join_batches(batches), np.argsort(np.argsort(cycles, kind="stable")))

    def run_other_steps(
        self, batch: Batch, draw: Draw, rows: Ints, seconds: dict[str, float]
    ) -> Batch:
        # For maps of whole batches, by the first row and apart from every epoch's seeds.
        with reseeding(draw.seed, MASK - draw.epoch, in_maps=False):
            list(reseeded(draw.rows[:1], draw.rows[:1]))
        with reseeding(draw.seed, draw.epoch, in_maps=True):
            return super().run_other_steps(batch, draw, rows, seconds)
