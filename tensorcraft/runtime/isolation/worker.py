"""A reusable process for work that can hang, use too much memory or corrupt a CUDA context.

Calls and results travel as pickles on the child's standard input and output.
"""

import atexit
import math
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, TypeVar

import psutil

from tensorcraft.findings import Finding, KernelError
from tensorcraft.paths import INCLUDE, PACKAGE
from tensorcraft.runtime.compiling.nvrtc import CompilerMissing
from tensorcraft.runtime.selection import BackendError
from tensorcraft.sim.forks import may_fork

T = TypeVar("T")

COMPILE_SECONDS = 20
GIGABYTES = 2
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}  # the settings of one worker among several
_POLL_SECONDS = 0.05  # between two checks of what the worker has used
_PARENT_POLL_SECONDS = 0.5
_CRASH_STATUSES = (-signal.SIGABRT, -signal.SIGSEGV)
# If one of these variables changes, the worker is restarted, since it reads them only once.
_WATCHED_PREFIXES = ("TENSORCRAFT", "CUDA")
# A few simulated blocks touch scattered elements of large arrays. With huge pages, each touch would take 2 MB.
_NO_HUGE_PAGES = {"NUMPY_MADVISE_HUGEPAGE": "0"}
# The worker's program. Its argument is the folder that contains this package, which may not be installed.
_PROGRAM = """import sys
if sys.argv[1] not in sys.path:
    sys.path.insert(0, sys.argv[1])
from tensorcraft.runtime.isolation import worker
worker.serve()
"""


class GpuFault(KernelError):
    """A kernel crashed or hung, and its process cannot use the GPU again."""


class WorkerFault(RuntimeError):
    """The worker failed, and the kernel is not to blame."""


@dataclass(frozen=True)
class Allowance:
    """What a call may use. The seconds are CPU time, so that the limit is no stricter on a busy machine."""

    seconds: float = math.inf
    gigabytes: float = math.inf
    refusal: Finding | None = None  # to report if it uses more
    crash: Finding | None = None  # to report if the process crashes


class _Reply(NamedTuple):
    result: Any = None
    error: Exception | None = None


class _Usage(NamedTuple):
    cpu_seconds: float
    resident_bytes: int

    @classmethod
    def of(cls, process: psutil.Process) -> "_Usage":
        times = process.cpu_times()
        return cls(times.user + times.system, process.memory_info().rss)


class Worker:
    def __init__(self, settings: Mapping[str, str] | None = None) -> None:
        """`settings` are added to the process's environment."""
        self._settings = dict(settings or {})
        self._process: subprocess.Popen[bytes] | None = None
        self._environment: dict[str, str] = {}
        self._lock = threading.Lock()
        atexit.register(self.stop)

    def start(self) -> subprocess.Popen[bytes]:
        """Start the process if it is not running, without waiting for it."""
        environment = {name: value for name, value in os.environ.items() if name.startswith(_WATCHED_PREFIXES)}
        if self._process is None or self._process.poll() is not None or environment != self._environment:
            self.stop()
            self._environment = environment
            # -P and the working folder keep the worker from finding a module or a header that is beside a notebook.
            command = [sys.executable, "-P", "-c", _PROGRAM, str(PACKAGE.parent)]
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                cwd=INCLUDE,
                env=os.environ | _NO_HUGE_PAGES | self._settings,
                start_new_session=True,
            )
        return self._process

    def stop(self) -> None:
        if process := self._process:
            self._process = None
            process.kill()
            with suppress(OSError), process:
                pass  # leaving the context closes the pipes and reaps the child

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        """Call a function in the worker, with no limits."""
        return self._call(function, arguments, Allowance())

    def compile(
        self,
        function: Callable[..., T],
        *arguments: Any,
        seconds: float | None = None,
        gigabytes: float = GIGABYTES,
    ) -> T:
        """Call a function that compiles, with limits on its time and its memory."""
        seconds = seconds or COMPILE_SECONDS
        message = f"Compiling takes more than {seconds:g} s or {gigabytes:g} GB."
        refusal = Finding("refused", None, message, "Look for a huge unrolled loop, array, macro or template.")
        crash = Finding("refused", None, "The compiler crashed on this source.")
        return self._call(function, arguments, Allowance(seconds, gigabytes, refusal, crash))

    def simulate(self, function: Callable[..., T], *arguments: Any, gigabytes: float = GIGABYTES) -> T:
        """Call a function that simulates, with a limit on its memory. The simulator limits its own time."""
        message = f"Simulating this kernel takes more than {gigabytes:g} GB of memory."
        refusal = Finding("refused", None, message, "Look for a huge array.")
        return self._call(function, arguments, Allowance(gigabytes=gigabytes, refusal=refusal))

    def _call(self, function: Callable[..., T], arguments: tuple[Any, ...], allowance: Allowance) -> T:
        # The request is pickled twice, so that the worker reads all of it even if it cannot load the contents.
        # Otherwise both processes could block on writing to a full pipe.
        request = pickle.dumps(pickle.dumps((function, arguments)))
        with self._lock:
            try:
                reply = self._exchange(self.start(), request, allowance)
            except BaseException:  # Ctrl-C too, or the next call would get the reply to this one
                self.stop()
                raise
            if isinstance(reply.error, GpuFault | WorkerFault):
                self.stop()
        if reply.error is not None:
            raise reply.error
        return reply.result

    def _exchange(self, process: subprocess.Popen[bytes], request: bytes, allowance: Allowance) -> _Reply:
        """One thread sends the request and waits for the reply, while this one watches what the worker uses."""
        future: Future[_Reply | None] = Future()  # None if the worker has died

        def talk() -> None:
            assert process.stdin and process.stdout
            try:
                process.stdin.write(request)
                process.stdin.flush()
                future.set_result(pickle.load(process.stdout))
            except Exception:
                future.set_result(None)

        child = psutil.Process(process.pid)
        before = _Usage.of(child)
        threading.Thread(target=talk, daemon=True).start()
        while not wait([future], timeout=_POLL_SECONDS).done:
            usage = _Usage.of(child)
            is_too_long = usage.cpu_seconds - before.cpu_seconds > allowance.seconds
            is_too_large = usage.resident_bytes - before.resident_bytes > allowance.gigabytes * 2**30
            if allowance.refusal and (is_too_long or is_too_large):
                raise KernelError(allowance.refusal)
        reply = future.result()
        if reply is not None:
            return reply
        process.kill()
        status = process.wait()
        if allowance.crash and status in _CRASH_STATUSES:
            raise KernelError(allowance.crash)
        raise WorkerFault(f"The worker process ended unexpectedly, with status {status}.")


@cache
def shared_worker() -> Worker:
    return Worker()


def serve() -> None:
    """The worker's main loop. It ends when the parent closes the pipe."""
    may_fork.set(False)  # its limits on time and memory cover only this process
    requests = os.fdopen(0, "rb")
    # The replies take over standard output. What else is printed, such as by a kernel, must not get mixed into them.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    warnings.simplefilter("ignore")
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    while requests.peek(1):
        try:
            function, arguments = pickle.loads(pickle.load(requests))
            reply = pickle.dumps(_Reply(result=function(*arguments)))
        except (KernelError, BackendError, CompilerMissing) as error:
            reply = pickle.dumps(_Reply(error=error))
        except Exception:
            reply = pickle.dumps(_Reply(error=WorkerFault(traceback.format_exc())))
        try:
            replies.write(reply)
            replies.flush()
        except BrokenPipeError:  # the parent was killed, and a traceback would only clutter its terminal
            os._exit(1)


def _exit_with_parent() -> None:
    """An endless kernel must not outlive a notebook that was killed."""
    parent = psutil.Process().parent()
    while parent and parent.is_running():
        time.sleep(_PARENT_POLL_SECONDS)
    os._exit(1)
