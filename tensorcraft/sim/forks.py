"""Call a function in a forked copy of this process, which starts with all its memory at no cost."""

import gc
import os
import pickle
import select
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import Generic, NoReturn, TypeVar

T = TypeVar("T")

_PARENT_POLL_SECONDS = 0.5
may_fork = ContextVar("may_fork", default=True)


def usable_cores() -> int:
    """As `nproc` counts them: `OMP_NUM_THREADS` sets a limit.

    Only Linux's libraries are safe after a fork. A thread other than the main one is taken to be one of several.
    """
    if not may_fork.get() or sys.platform != "linux" or threading.current_thread() is not threading.main_thread():
        return 1
    cores, limit = len(os.sched_getaffinity(0)), os.environ.get("OMP_NUM_THREADS", "")
    return min(cores, max(1, int(limit))) if limit.isdecimal() else cores


class Fork(Generic[T]):
    def __init__(self, function: Callable[[], T]) -> None:
        """The function must take no lock that another thread may hold, and so must not print."""
        read_end, write_end = os.pipe()
        self._pipe = os.fdopen(read_end, "rb")
        parent = os.getpid()
        try:
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # about those other threads
                self._pid = os.fork()
            if self._pid == 0:
                _serve(function, write_end, parent)
        except OSError:
            self._pipe.close()
            raise
        finally:
            os.close(write_end)

    def result(self, deadline: float) -> T | None:
        """None if the function raised an error, its process died, or `time.monotonic()` passes the deadline first."""
        poller = select.poll()
        poller.register(self._pipe, select.POLLIN)
        if poller.poll(1000 * max(0, deadline - time.monotonic())):
            with suppress(EOFError, pickle.UnpicklingError):
                result: T = pickle.load(self._pipe)
                return result
        return None

    def stop(self) -> None:
        self._pipe.close()
        with suppress(ProcessLookupError, ChildProcessError):  # if this process ignores SIGCHLD, it may be gone
            os.kill(self._pid, signal.SIGKILL)
            os.waitpid(self._pid, 0)


def _serve(function: Callable[[], object], write_end: int, parent: int) -> NoReturn:
    try:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent stops its forks
        gc.freeze()  # the parent's garbage, such as a temporary file, is not for this process to finalize
        threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()
        result = function()
        with os.fdopen(write_end, "wb") as pipe:
            pickle.dump(result, pipe, pickle.HIGHEST_PROTOCOL)
    finally:
        os._exit(0)


def _exit_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(_PARENT_POLL_SECONDS)
    os._exit(1)
