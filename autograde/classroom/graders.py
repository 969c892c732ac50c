"""Grade many answers in parallel, on this machine or on a Dask cluster."""

from collections.abc import Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

from msgspec.structs import replace

from autograde.classroom import workers
from autograde.classroom.outcome import ALL_PARTS, Outcome, Retry
from autograde.classroom.workers import Machine
from autograde.exercise import Exercise
from autograde.grading import checker
from autograde.grading.rules import Rules
from tensorcraft.runtime.compiling.source_text import numbered_as_shown

_CONNECT_SECONDS = 10


class ClusterUnavailable(RuntimeError):
    pass


class Graders:
    """Grades each different text once, so the same answer cannot get two different marks in one batch."""

    def __init__(self, executor: Executor, machines: list[Machine], rules: Rules) -> None:
        self._executor = executor
        self._machines = machines
        self._rules = rules
        self._outcomes: dict[tuple[str, str], Future[Outcome]] = {}  # by the exercise's id and the text
        self.has_gpu = any(machine.gpus for machine in machines)

    def __str__(self) -> str:
        worker_count = _counted(sum(machine.workers for machine in self._machines), "worker")
        if not self.has_gpu:
            return f"{worker_count} and the simulator. {self._machines[0].why_no_gpu}"
        gpu_count = _counted(sum(len(machine.gpus) for machine in self._machines), "GPU")
        return f"{worker_count} and {gpu_count}."

    def start(self, exercise: Exercise, source: str) -> None:
        """Queues the answer without waiting. The model answer is queued too, for `fair_outcome`."""
        for text in (exercise.model_answer, source):
            if (exercise.id, text) not in self._outcomes:
                self._outcomes[exercise.id, text] = self._executor.submit(_grade, exercise, text, self._rules)

    def outcome(self, exercise: Exercise, source: str) -> Outcome:
        self.start(exercise, source)
        try:
            return self._outcomes[exercise.id, source].result()
        except Exception as error:  # an error in the grader makes this one answer pending, and the batch continues
            return Outcome.of_grader_error(error)

    def fair_outcome(self, exercise: Exercise, source: str) -> Outcome:
        """Like `outcome`, but a failure is pending if the model answer fails too.

        That happens when a limit is too tight, or when the reference of an instructor's own exercise is wrong.
        """
        outcome = self.outcome(exercise, source)
        both_fail = outcome.is_incorrect and self.outcome(exercise, exercise.model_answer).is_incorrect
        if not both_fail:
            return outcome
        return replace(
            outcome,
            pending={ALL_PARTS: outcome.max_score - outcome.score},
            reason=f"The model answer of {exercise.id} fails too. Check it with `autograde check --class`.",
            retry=Retry.LATER,
        )

    def cancel(self) -> None:
        for future in self._outcomes.values():
            future.cancel()


@contextmanager
def open_graders(rules: Rules, max_workers: int | None, scheduler: str | None) -> Iterator[Graders]:
    """Uses the Dask cluster at the address `scheduler`, or this machine if there is none."""
    with ExitStack() as stack:
        if scheduler:
            executor, machines = _on_cluster(stack, scheduler)
        else:
            executor, machines = _on_this_machine(stack, max_workers)
        graders = Graders(executor, machines, rules)
        stack.callback(graders.cancel)
        yield graders


def _grade(exercise: Exercise, source: str, rules: Rules) -> Outcome:
    with workers.borrow() as worker:
        report = checker.check(exercise, numbered_as_shown(source), rules=rules, worker=worker)
        return Outcome.of_report(report)


def _on_this_machine(stack: ExitStack, max_workers: int | None) -> tuple[Executor, list[Machine]]:
    machine = workers.prepare()
    stack.callback(workers.stop_idle)
    if max_workers:
        machine = machine.with_at_most(max_workers)
    return stack.enter_context(ThreadPoolExecutor(machine.workers)), [machine]


def _on_cluster(stack: ExitStack, scheduler: str) -> tuple[Executor, list[Machine]]:
    try:
        from distributed import Client

        client = stack.enter_context(Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False))
        client.wait_for_workers(1, timeout=_CONNECT_SECONDS)
        machines: dict[str, Machine] = client.run(workers.prepare)  # by the Dask worker's address
    except ModuleNotFoundError as error:
        raise ClusterUnavailable(f"{error}. Each machine needs TensorCraft with its `cluster` extra.") from None
    except (OSError, ValueError) as error:
        raise ClusterUnavailable(f"The Dask cluster at {scheduler} cannot be used: {error}") from None
    stack.callback(client.run, workers.stop_idle, on_error="ignore")

    # If some machines have a GPU, use only those. On the others, every speed mark would be pending.
    with_gpu = {address: machine for address, machine in machines.items() if machine.gpus}
    chosen = with_gpu or machines
    allowed_addresses = None if chosen == machines else list(chosen)  # None also allows machines that join later
    threads = client.nthreads()
    in_use = [machine.with_at_most(threads.get(address, 1)) for address, machine in chosen.items()]
    return client.get_executor(pure=False, workers=allowed_addresses), in_use


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}s" if count > 1 else f"{count} {noun}"
