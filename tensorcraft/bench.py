"""The library beside its peers, through the public functions, with results checked in the same run."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import numpy as np

import tensorcraft
from tensorcraft.ops import OPERATORS
from tensorcraft.ops.gemm import GEMM
from tensorcraft.ops.measure import COPY, measure, peer_name
from tensorcraft.ops.operator import Arrays
from tensorcraft.ops.staged import run_stage
from tensorcraft.paths import RECORDED
from tensorcraft.runtime import nvrtc
from tensorcraft.runtime.gpu import GpuBackend

RECORDED_RUN = RECORDED / "bench.json"


@dataclass(frozen=True)
class Case:
    operator: str
    dtype: str
    shape: tuple[int, ...]
    stage: str | None = None

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(OPERATORS[self.operator].sizes, self.shape, strict=True))

    @property
    def bytes(self) -> int:
        return OPERATORS[self.operator].bytes(self.sizes, np.dtype(self.dtype).itemsize)

    def __str__(self) -> str:
        return f"{self.operator} {self.dtype} {'x'.join(map(str, self.shape))} {self.stage or 'tuned'}"


@dataclass(frozen=True)
class Row:
    case: Case
    seconds: float
    peer: str
    peer_seconds: float
    copy_seconds: float

    @property
    def fraction(self) -> float:
        return self.peer_seconds / self.seconds

    @property
    def unit(self) -> str:
        return "GB/s" if self.peer == COPY else "TFLOP/s"

    @property
    def rate(self) -> float:
        work = (
            self.case.bytes / 1e9 if self.peer == COPY else OPERATORS[self.case.operator].flops(self.case.sizes) / 1e12
        )
        return work / self.seconds


@dataclass(frozen=True)
class Run:
    device: str
    nvrtc: str
    rows: list[Row]

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self), indent=1) + "\n", encoding="utf-8")

    @classmethod
    def load(cls, path: Path = RECORDED_RUN) -> "Run":
        saved = json.loads(path.read_text(encoding="utf-8"))
        cases = [Case(**row["case"] | {"shape": tuple(row["case"]["shape"])}) for row in saved["rows"]]
        return cls(
            **saved | {"rows": [Row(**row | {"case": case}) for row, case in zip(saved["rows"], cases, strict=True)]}
        )


_SHAPES = [
    (4096,) * 3,
    (2048,) * 3,
    (8192,) * 3,
    (1000,) * 3,
    (256,) * 3,
    (4095, 4097, 4093),
    (16, 4096, 4096),
    (64, 14336, 4096),
]
_DTYPES = ("float32", "float16")
_MATRICES = [(262144, 128), (16384, 4096), (1024, 65536), (65536, 768), (2048, 50257)]
_BY_ROWS = ("transpose", "softmax", "layernorm", "rmsnorm")
CASES = [
    *(Case(name, dtype, (1 << 26,)) for name in ("add", "gelu", "silu") for dtype in _DTYPES),
    *(Case(name, dtype, shape) for name in _BY_ROWS for dtype in _DTYPES for shape in _MATRICES),
    *(Case(name, "float32", _MATRICES[1], stage) for name in _BY_ROWS for stage in OPERATORS[name].stages),
    Case("gelu", "float32", (1 << 26,), "vectorized"),
    *(Case("add", "float32", (1 << 24,), stage) for stage in OPERATORS["add"].stages),
    Case("bias", "float32", (4096, 4096), "grid"),
    *(Case("gemm", "float32", _SHAPES[0], stage) for stage in GEMM.stages),
    *(Case("gemm", dtype, shape) for dtype in _DTYPES for shape in _SHAPES),
]


def matching(text: str) -> list[Case]:
    """The cases whose names hold every word of the text."""
    return [case for case in CASES if all(word in str(case) for word in text.split())]


def measure_cases(backend: GpuBackend, cases: list[Case]) -> Iterator[Row]:
    for case in cases:
        operator = OPERATORS[case.operator]
        seconds = measure(
            backend, operator, case.sizes, {str(case): partial(_run, backend, case)}, np.dtype(case.dtype)
        )
        yield Row(case, seconds[str(case)], peer_name(operator), seconds[peer_name(operator)], seconds[COPY])


def describe_run(backend: GpuBackend, rows: list[Row]) -> Run:
    return Run(backend.device.name, nvrtc.version(), rows)


def _run(backend: GpuBackend, case: Case, arrays: Arrays) -> None:
    operator = OPERATORS[case.operator]
    if case.operator == "bias":  # a first exercise, with no function of its own
        run_stage(backend, operator, str(case.stage), case.sizes, arrays)
        return
    options = {"stage": case.stage} if case.stage else {}
    (output,) = operator.outputs
    getattr(tensorcraft, case.operator)(*(arrays[name] for name in operator.inputs), out=arrays[output], **options)
