"""`multiprocess_reader`: each reader in a forked process, which sends its items down a pipe."""

import contextlib
import os
import pickle
import signal
import threading
import traceback
from collections.abc import Generator, Sequence
from typing import Any

from feedmill.readers.reader import Item, Readable, Reader, decorate, whole_number
from feedmill.readers.threads import buffered

_ITEM, _FAILED, _ENDED = range(3)
# A death closes the pipe, unless the reader's own children hold it open. Then this notices it.
_POLL_SECONDS = 1.0


def multiprocess_reader(
    readers: Sequence[Readable[Item]], use_pipe: bool = True, queue_size: int = 1000
) -> Reader[Item]:
    """Run each reader in a process of its own, and mix their items, which must be picklable.

    With `use_pipe` the readers take turns, so the order is fixed. Without it, items come as they
    arrive, and the processes together keep `queue_size` ready, besides what their pipes hold.
    """
    if not hasattr(os, "fork"):
        raise NotImplementedError(
            "multiprocess_reader needs fork, which this system lacks; xmap_readers uses threads"
        )
    if not isinstance(readers, list | tuple):
        raise TypeError(f"readers must be a list or tuple of readers, not {readers!r:.60}")
    if not readers:
        raise ValueError("readers must hold at least one reader")
    share = -(-whole_number("queue_size", queue_size) // len(readers))

    def mixed(*passes: Generator[Item]) -> Generator[Item]:
        with contextlib.ExitStack() as stack:
            running = []
            for number, items in enumerate(passes):
                messages = _pickled_messages(items, number)
                child = _Child(number, messages if use_pipe else buffered(messages, share)())
                stack.callback(child.stop)
                running.append(child)
            while running:
                for child in list(running) if use_pipe else _ready(running):
                    outcome, value = child.receive()
                    if outcome == _ITEM:
                        yield value
                    elif outcome == _ENDED:
                        running.remove(child)
                    else:
                        raise _rebuilt_error(*value)

    return decorate(mixed, *readers)


class _Child:
    def __init__(self, number: int, messages: Generator[bytes]) -> None:
        import multiprocessing

        self._number = number
        self._parent = os.getpid()
        # Readers are closures and generators, which only a fork can carry into another process.
        context = multiprocessing.get_context("fork")
        self.pipe, sending = context.Pipe(duplex=False)
        self.process = context.Process(
            target=_send_all, args=(messages, sending), name="feedmill-reader", daemon=True
        )
        with sending:
            self.process.start()

    def receive(self) -> tuple[int, Any]:
        if os.getpid() != self._parent:
            raise RuntimeError("this pass began before a fork; start a new one here")
        while not self.pipe.poll(_POLL_SECONDS):
            if not self.process.is_alive() and not self.pipe.poll():
                raise self._exit_error()
        try:
            message = self.pipe.recv_bytes()
        except (EOFError, OSError):
            raise self._exit_error() from None
        outcome, value = pickle.loads(message)
        if outcome == _ENDED:
            self.process.join(_POLL_SECONDS)  # Lets it flush what it printed.
        return outcome, value

    def _exit_error(self) -> RuntimeError:
        self.process.join(_POLL_SECONDS)
        code = self.process.exitcode
        how = f"was killed by signal {-code}" if code and code < 0 else f"exited with code {code}"
        hint = "; the system may have run out of memory" if code == -signal.SIGKILL else ""
        return RuntimeError(f"the process of reader {self._number} {how} before its end{hint}")

    def stop(self) -> None:
        if os.getpid() == self._parent:
            self.process.kill()
            self.process.join()
            self.process.close()
        self.pipe.close()


def _ready(children: list[_Child]) -> list[_Child]:
    from multiprocessing.connection import wait

    pipes = wait([child.pipe for child in children], _POLL_SECONDS)
    return [child for child in children if child.pipe in pipes or not child.process.is_alive()]


def _send_all(messages: Generator[bytes], pipe: Any) -> None:
    import multiprocessing

    def end_with(parent: Any) -> None:
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the consumer, which stops us.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # Not the training script's handler.
    multiprocessing.current_process().daemon = False  # A reader may start processes too.
    threading.Thread(target=end_with, args=(multiprocessing.parent_process(),), daemon=True).start()
    with contextlib.suppress(BrokenPipeError):
        for message in messages:
            pipe.send_bytes(message)


def _pickled_messages(items: Generator[Any], number: int) -> Generator[bytes]:
    while True:
        try:
            message = pickle.dumps((_ITEM, next(items)))
        except StopIteration:
            yield pickle.dumps((_ENDED, None))
            return
        except BaseException as error:
            report = f"In the process of reader {number}:\n{traceback.format_exc().rstrip()}"
            pickled = b""
            with contextlib.suppress(Exception):
                pickled = pickle.dumps(error)
            yield pickle.dumps((_FAILED, (pickled, report)))
            return
        yield message


def _rebuilt_error(pickled: bytes, report: str) -> Exception:
    """The child's exception, or its text where it does not survive pickling or is an exit."""
    try:
        error = pickle.loads(pickled)
    except Exception:
        error = None
    if not isinstance(error, Exception):
        return RuntimeError(report)
    error.add_note(report)
    return error
