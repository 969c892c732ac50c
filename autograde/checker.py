"""Check an answer's text: compile it, run its trials in the worker, and turn them into marks."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from autograde import trials
from autograde.exercise import CORRECTNESS, Case, Exercise
from autograde.report import Part, Report, Status
from autograde.rules import DEFAULT_RULES, Rules
from autograde.speed import Speed
from autograde.trials import Task, Trial
from tensorcraft import display
from tensorcraft.findings import Finding, KernelError
from tensorcraft.ops.measure import COPY
from tensorcraft.runtime.devices import SIMULATOR, Device
from tensorcraft.runtime.pipeline import Pipeline, compile_pipeline
from tensorcraft.runtime.selection import Choice, choose
from tensorcraft.runtime.worker import Worker, WorkerFault, shared_worker
from tensorcraft.status import working

MAX_FINDINGS = 6
_MOST_OF_A_KIND = 2
_VALUE_FAULTS = {"wrong_value", "unwritten"}
_LONGEST_PRINTED_LINE = 500


def check(
    exercise: Exercise,
    source: str,
    seed: int = 0,
    rules: Rules = DEFAULT_RULES,
    worker: Worker | None = None,
    known: dict[str, Any] | None = None,
) -> Report:
    """`known` holds the results of an earlier check with the same arguments, and gains this one's."""
    with working(f"Checking {exercise.id}"):
        return _Check(exercise, source, seed, rules, worker or shared_worker(), {} if known is None else known).run()


def count(exercise: Exercise, source: str, known: dict[str, Any]) -> Trial:
    """What a correct answer does, counted as its technique is."""
    with working(f"Counting {exercise.id}"):
        return _Check(exercise, source, 0, DEFAULT_RULES, shared_worker(), known).count()


class _Check:
    def __init__(
        self, exercise: Exercise, source: str, seed: int, rules: Rules, worker: Worker, known: dict[str, Any]
    ) -> None:
        self._exercise, self._source, self._seed, self._rules = exercise, source, seed, rules
        self._worker, self._known, self._points = worker, known, rules.points(exercise)
        self._choice = self._worker.call(choose)  # there, so that this process never takes hold of the GPU
        if lacking := [feature for feature in exercise.wants.needs if not self._choice.device.has(feature)]:
            self._choice = Choice(
                SIMULATOR, f"The {self._choice.device} lacks {lacking[0]}, so the simulator stood in."
            )
        self._report = Report(exercise.id, source, self._choice.device)
        self._timed = Case("ordinary", exercise.timed or exercise.cases[0].sizes)
        self._trials: list[Trial] = []  # those that could judge
        self._unjudged: dict[str, str] = {}  # parts, each with the reason

    def run(self) -> Report:
        try:
            self._report.warnings = self._pipeline(SIMULATOR).warnings
            self._simulate()
            if "technique" in self._points and not self._faults and not self._unjudged:
                self._count_technique()
            # What the simulator has failed stays off the GPU, where a race could pass or fail by luck.
            if self._choice.device.backend == "gpu" and not self._faults:
                self._run_on_gpu()
        except KernelError as error:
            self._report.findings += error.findings
            self._trials.append(Trial(self._exercise.cases[0], finished=False))
        except WorkerFault as error:
            reason = f"The grader failed: {_last_line(error)}"
            self._unjudged = dict.fromkeys(self._points, reason)
            self._report.may_settle = True
        self._report.findings = (self._report.findings + list(self._distinct_faults()))[:MAX_FINDINGS]
        self._map_wrong_outputs()
        self._mark_correctness()
        self._mark_technique_and_speed()
        if self._choice.gpu_is_broken:
            self._worker.stop()  # the next one looks for the GPU afresh
        return self._report

    def count(self) -> Trial:
        return self._attempt(trials.count_technique, SIMULATOR, self._timed)

    @property
    def _faults(self) -> list[Finding]:
        return [finding for trial in self._trials for finding in trial.findings]

    def _once(self, key: str, work: Callable[[], Any]) -> Any:
        if key not in self._known:
            try:
                self._known[key] = work()
            except KernelError as error:
                self._known[key] = error
        if isinstance(result := self._known[key], KernelError):
            raise KernelError(result.findings)
        return result

    def _pipeline(self, device: Device) -> Pipeline:
        limits, sizes = self._rules.limits, self._exercise.operator.offered
        if len(self._source) > limits.source_characters:
            raise KernelError(
                Finding("refused", None, f"The source is longer than {limits.source_characters:,} characters.")
            )
        compile_ = partial(self._worker.compile, seconds=limits.compile_seconds, gigabytes=limits.memory_gigabytes)
        return self._once(
            device.architecture, partial(compile_, compile_pipeline, self._source, sizes, device.architecture)
        )

    def _attempt(self, function: Callable[[Task], Any], device: Device, case: Case) -> Any:
        seed = self._rules.secret_seed(self._exercise) if case.is_secret else self._seed
        task = Task(self._exercise, self._pipeline(device), case, seed, self._rules.limits)
        key = f"{function.__name__} {device} {case} {case.group} {case.values}"
        try:
            if device.backend == "sim":
                gigabytes = self._rules.limits.memory_gigabytes
                return self._once(key, partial(self._worker.simulate, function, task, gigabytes=gigabytes))
            result = self._known.get(key) or self._worker.call(function, task)
            if isinstance(result, Trial) and not result.findings:  # a time, or a fault on a GPU, is never reused
                self._known[key] = result
            return result
        except KernelError as error:
            # The GPU's deadline is in seconds, which another program can use up.
            if (
                device.backend == "gpu"
                and error.findings[0].kind == "timeout"
                and self._worker.call(trials.gpu_is_busy)
            ):
                raise WorkerFault("Another process is using it.") from None
            return Trial(case, error.findings, finished=False)

    def _simulate(self) -> None:
        cases = [case for case in self._exercise.cases if not case.gpu_only]
        for case in cases + [self._secret(case) for case in cases if self._rules.secret]:
            if case.is_secret and self._faults:
                return
            trial: Trial = self._attempt(trials.simulate_case, SIMULATOR, case)
            if not self._report.printed and not case.is_secret:
                lines = trial.printed.splitlines()[: int(self._rules.limits.printed_lines)]
                self._report.printed = "".join(f"{line[:_LONGEST_PRINTED_LINE]}\n" for line in lines)
            if self._set_aside_if_unsupported(trial, *self._points):
                return
            self._trials.append(trial)
            if _values_failed(trial) and (case.group == "ordinary" or any(f.kind == "timeout" for f in trial.findings)):
                return

    def _secret(self, case: Case) -> Case:
        return replace(case, is_secret=bool(self._rules.secret))

    def _set_aside_if_unsupported(self, trial: Trial, *parts: str) -> bool:
        unsupported = [finding for finding in trial.findings if finding.kind == "unsupported"]
        if unsupported:
            self._report.findings += unsupported
            self._unjudged |= dict.fromkeys(parts, "The simulator cannot run this kernel.")
            if faults := [finding for finding in trial.findings if finding.kind != "unsupported"]:
                self._trials.append(Trial(trial.case, faults))
        return bool(unsupported)

    def _count_technique(self) -> None:
        trial = self.count()
        if self._set_aside_if_unsupported(trial, "technique"):
            return
        if all(finding.kind == "timeout" for finding in trial.findings) and not trial.finished:
            self._unjudged["technique"] = "The simulator cannot count this kernel's work."
            return
        self._trials.append(trial)
        self._report.readings, self._report.intensity = trial.readings, trial.intensity

    def _run_on_gpu(self) -> None:
        device = self._choice.device
        try:
            for case in self._exercise.cases:
                self._trials.append(self._attempt(trials.run_case_on_gpu, device, self._secret(case)))
                if not self._trials[-1].finished:
                    return
            self._unjudged.pop("ordinary", None)
            self._unjudged.pop("edges", None)
            if "speed" in self._points and not self._faults and "speed" not in self._unjudged:
                self._record_timing(self._attempt(trials.time_on_gpu, device, self._secret(self._timed)))
        except WorkerFault as error:
            # The large cases are owed too, so some part must wait for them.
            part = "speed" if "speed" in self._points else "edges"
            self._unjudged[part] = f"The GPU could not be used: {_last_line(error)}"
            self._report.may_settle = True

    def _record_timing(self, seconds: dict[str, float] | str | Trial) -> None:
        if isinstance(seconds, Trial):
            self._trials.append(seconds)
        elif isinstance(seconds, str):
            self._unjudged["speed"] = seconds
            self._report.may_settle = True
        else:
            self._record_speed(seconds)

    def _record_speed(self, seconds: dict[str, float]) -> None:
        exercise, operator, sizes = self._exercise, self._exercise.operator, self._timed.sizes
        peer, model = exercise.peer_name, seconds.get(trials.MODEL)
        if bar := self._rules.fractions.get(exercise.id) or (model and self._rules.bar * seconds[peer] / model):
            times = seconds[trials.ANSWER], model, peer, seconds[peer], seconds[COPY]
            work = operator.flops(operator.all_sizes(sizes)), operator.bytes(sizes, exercise.wants.dtype)
            self._report.speed = Speed(*times, *work, operator.is_compute_bound, bar)
        else:
            reached = f"The kernel reaches {seconds[peer] / seconds[trials.ANSWER]:.3f} of {peer}."
            self._unjudged["speed"] = f"{reached} The bar is set by the model answer, which only your instructor has."

    def _distinct_faults(self) -> Iterator[Finding]:
        """Causes before their symptoms, and each once."""
        seen: list[tuple[str, frozenset[int | None]]] = []
        found = [(finding, trial.case) for trial in self._trials for finding in _worth_telling(trial)]
        for finding, case in sorted(found, key=lambda pair: pair[0].kind in _VALUE_FAULTS):
            if finding.identity not in seen and sum(kind == finding.kind for kind, _ in seen) < _MOST_OF_A_KIND:
                seen.append(finding.identity)
                yield replace(finding, message=f"With {case}: {finding.message}")

    def _map_wrong_outputs(self) -> None:
        """A fault in the values is reported from the first trial that has it, so that trial's maps go with it."""
        for kind in (finding.kind for finding in self._report.findings if finding.kind in _VALUE_FAULTS):
            trial = next(trial for trial in self._trials if any(f.kind == kind for f in trial.findings))
            self._report.maps |= {f"{name}, with {trial.case}": found for name, found in trial.maps.items()}

    def _mark(self, part: str, status: Status, detail: str = "", credit: float | None = None) -> None:
        worth = self._points[part]
        credit = float(status == "passed") if credit is None else credit
        self._report.parts[part] = Part(status, credit * worth, worth, detail)

    def _has_failed(self, part: str) -> bool:
        return part in self._report.parts and self._report.parts[part].status == "failed"

    def _mark_correctness(self) -> None:
        for part in CORRECTNESS:
            if part == "sanitizer":
                failures = [t for t in self._trials if not t.finished or {f.kind for f in t.findings} - _VALUE_FAULTS]
                passed = "No stray access, race or use of garbage."
            else:
                ran = [trial for trial in self._trials if trial.case.group == part]
                failures = [trial for trial in ran if _values_failed(trial)]
                shapes = len({str(trial.case) for trial in ran})
                passed = f"Right on {shapes} case{'s' * (shapes != 1)}."
            if part != "ordinary" and self._has_failed("ordinary"):
                self._mark(part, "forfeited", "Counts once ordinary inputs are right.")
            elif not failures and any(self._has_failed(gate) for gate in self._exercise.gates):
                self._mark(part, "forfeited", "Counts once all the values are right.")
            elif failures:
                self._mark(
                    part,
                    "failed",
                    f"Fails with {failures[0].case}." if failures[0].findings else "Could not be run.",
                )
            elif part in self._unjudged:
                self._mark(part, "pending", self._unjudged[part])
            else:
                self._mark(part, "passed", passed)

    def _mark_technique_and_speed(self) -> None:
        report = self._report
        for part in (part for part in self._points if part not in CORRECTNESS):
            if report.correct is False:
                self._mark(part, "forfeited", "Counts once the kernel is correct.")
            elif part in self._unjudged:
                self._mark(part, "pending", self._unjudged[part])
            elif part == "technique":
                missed = [reading.finding for reading in report.readings if reading.finding]
                details = (f"{display.number(r.value)} {r.name} ({r.bound})" for r in report.readings)
                self._mark(part, "failed" if missed else "passed", "; ".join(details) + ".")
                report.findings += missed
            elif report.speed is None:
                self._mark(part, "pending", f"Speed is measured on a GPU. {self._choice.why_no_gpu}")
            else:
                kernel = self._pipeline(report.device).steps[-1][0]
                slow = report.speed.finding(kernel.registers, kernel.spilled)
                self._mark(part, "failed" if slow else "passed", str(report.speed), report.speed.credit)
                report.findings += [slow] if slow else []


def _last_line(error: WorkerFault) -> str:
    return str(error).strip().splitlines()[-1][:200]


def _worth_telling(trial: Trial) -> list[Finding]:
    """The simulator drops a stray or misaligned store, so the gap that it leaves is no fault of its own."""
    strays = any(finding.kind in ("out_of_bounds", "misaligned") for finding in trial.findings)
    return [finding for finding in trial.findings if not (strays and finding.kind == "unwritten")]


def _values_failed(trial: Trial) -> bool:
    return not trial.finished or any(finding.kind in _VALUE_FAULTS for finding in trial.findings)
