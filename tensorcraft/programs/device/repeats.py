"""Do not simulate a launch again if its code and its inputs are the same, as in a timing loop.

The simulator is deterministic. So a launch is known by its kernel, its geometry, its arguments and a digest of each
allocation that it reached, and its results can be replayed.
"""

from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass

from tensorcraft.common.arrays import Array
from tensorcraft.programs.device.memory import Memory
from tensorcraft.programs.device.work import Effects
from tensorcraft.sim.heap import Allocation

_BYTES_PER_BUDGET = 5 * 10**9  # hashing this much takes about half as long as using up the simulator's default budget
_CHEAP_BYTES = 1 << 20
_MOST_KEPT_BYTES = 1 << 30
_MOST_LAUNCHES = 4096
_VARIANTS = 2  # that are kept of one launch, with different inputs


@dataclass(frozen=True)
class _Result:
    digest: bytes
    # The contents are kept only once a launch has come again. Before that, it can be skipped only if they still stand.
    data: Array | None
    written: Array | None


@dataclass(frozen=True)
class _Run:
    inputs: dict[Allocation, set[bytes]]  # the digests with which each allocation gives these results
    results: dict[Allocation, _Result]
    effects: Effects

    @property
    def kept_bytes(self) -> int:
        return sum(allocation.size for allocation, result in self.results.items() if result.data is not None)


class Repeats:
    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._runs: OrderedDict[Hashable, list[_Run]] = OrderedDict()  # the one that was used last is at the end
        self._kept_bytes = 0

    def replay(self, launch: Hashable) -> Effects | None:
        """Give memory the results of an earlier run with the same inputs, if there is one."""
        for run in self._runs.get(launch, []):
            if all(self._memory.digest(allocation) in digests for allocation, digests in run.inputs.items()):
                outdated = {
                    each: result for each, result in run.results.items() if self._memory.digest(each) != result.digest
                }
                if all(result.data is not None for result in outdated.values()):
                    for allocation, result in outdated.items():
                        allocation.data[:] = result.data
                        allocation.written = None if result.written is None else result.written.copy()
                        self._memory.digests[allocation] = result.digest
                    self._runs.move_to_end(launch)
                    return run.effects
        return None

    def note(self, launch: Hashable | None, uses: dict[Allocation, set[str]], effects: Effects, cost: float) -> None:
        """Call it after each simulation, with None for a launch that must not be replayed."""
        before = {each: self._memory.digests.pop(each, None) for each, verbs in uses.items() if "writes" in verbs}
        if launch is None or sum(each.size for each in uses) > max(_CHEAP_BYTES, cost * _BYTES_PER_BUDGET):
            return
        inputs = {allocation: {self._memory.digest(allocation)} for allocation in uses}
        for allocation, digest in before.items():
            # What was only written may as well hold its results already. What was also read must be as it was.
            unread = set() if "reads" in uses[allocation] else inputs[allocation]
            inputs[allocation] = unread | ({digest} if digest else set())
        has_come_again = launch in self._runs
        results = {allocation: self._result(allocation, with_contents=has_come_again) for allocation in before}
        self._keep(launch, _Run(inputs, results, effects))

    def _keep(self, launch: Hashable, run: _Run) -> None:
        earlier = self._runs.pop(launch, [])
        self._runs[launch] = [run, *earlier[: _VARIANTS - 1]]
        self._kept_bytes += run.kept_bytes - sum(dropped.kept_bytes for dropped in earlier[_VARIANTS - 1 :])
        while self._kept_bytes > _MOST_KEPT_BYTES or len(self._runs) > _MOST_LAUNCHES:
            _, oldest = self._runs.popitem(last=False)
            self._kept_bytes -= sum(dropped.kept_bytes for dropped in oldest)

    def _result(self, allocation: Allocation, with_contents: bool) -> _Result:
        if not with_contents:
            return _Result(self._memory.digest(allocation), None, None)
        written = None if allocation.written is None else allocation.written.copy()
        return _Result(self._memory.digest(allocation), allocation.data.copy(), written)
