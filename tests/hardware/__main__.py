"""Record what the GPU, Nsight Compute and compute-sanitizer say. Name parts to record only those."""

import csv
import json
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from hardware import RECORDED, faults, fingerprint, litmus, programs, traffic, whole_programs
from tensorcraft.runtime.compiling.compiler import compile_kernels
from tensorcraft.runtime.selection import gpu_backend

# What each tool prints for a fault of its own kind, as opposed to a crash that another tool would explain.
TOOLS = {
    "memcheck": r"Invalid __|Invalid (?:generic|atomic)|[Mm]isaligned|Assertion|Out-of-range",
    "racecheck": r"Race reported|hazard detected",
    "synccheck": r"Barrier error",
    "initcheck": r"Uninitialized __",
}


def save(name, records):
    lines = ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in records.items())
    (RECORDED / name).write_text(f"{{\n{lines}\n}}\n")


def record_programs():
    results = {}
    for name, source in programs.PROGRAMS.items():
        results[f"{name}.source"] = np.array(fingerprint(source))
        print(name, end=" ", flush=True)
        results |= {f"{name}.{key}": value for key, value in programs.run(name, gpu_backend(0)).items() if value.any()}
    np.savez_compressed(RECORDED / "programs.npz", **results)


def launch_for_profiler():
    for name in traffic.KERNELS:
        gpu_backend(0).run(traffic.launch(name, gpu_backend(0)))
    gpu_backend(0).xp.cuda.runtime.deviceSynchronize()


def record_traffic():
    command = ["ncu", "--csv", "--clock-control=none", f"--kernel-name=regex:^({traffic.NAMES})$"]
    command += [f"--metrics={','.join(traffic.METRICS.values())}", sys.executable, "-m", "hardware", "launch"]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    rows = csv.DictReader(line for line in output.splitlines() if line.startswith('"'))
    values = {
        (int(row["ID"]), row["Metric Name"]): int(float(row["Metric Value"].split()[0].replace(",", "")))
        for row in rows
    }
    records = {
        name: {"source": fingerprint(source)} | {key: values[number, metric] for key, metric in traffic.METRICS.items()}
        for number, (name, (source, *_)) in enumerate(traffic.KERNELS.items())
    }
    save("traffic.json", records)


def record_faults():
    names = [name for name in faults.FAULTS if name not in faults.SIMULATOR_ONLY]
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(12) as pool:

        def build(name, fixed):
            path = Path(folder, f"{names.index(name)}-{fixed}.{faults.blocks(name)}.cubin")
            path.write_bytes(compile_kernels(faults.source(name, fixed), ["k"], "sm_90a").kernels["k"].cubin)
            return path

        def finds_a_fault(tool, *paths):
            launcher = [sys.executable, "-P", Path(__file__).with_name("launch_cubins.py")]
            launcher += [str(faults.THREADS), str(faults.DYNAMIC_SHARED), *paths]
            command = ["compute-sanitizer", f"--tool={tool}", "--padding=1024", *launcher]
            output = subprocess.run(command, capture_output=True, text=True, timeout=60).stdout
            found = bool(re.search(TOOLS[tool], output))
            assert found or output.splitlines().count("launched") == len(paths), output
            return found

        cubins, twins = {name: build(name, False) for name in names}, [build(name, True) for name in names]
        verdicts = {(name, tool): pool.submit(finds_a_fault, tool, cubins[name]) for name in names for tool in TOOLS}
        found_by = {name: [tool for tool in TOOLS if verdicts[name, tool].result()] for name in names}
        save(
            "faults.json",
            {name: {"source": fingerprint(faults.source(name)), "found_by": found_by[name]} for name in names},
        )
        print(
            "Tools that object to a fixed version:", [tool for tool in TOOLS if finds_a_fault(tool, *twins)] or "none"
        )


def record_litmus():
    backend, blocks, launches = gpu_backend(0), 8192, 20

    def wrong_blocks(name, fixed):
        total, launch = 0, litmus.launch(name, fixed, blocks, backend.xp)
        for _ in range(launches):
            for array in launch.arguments:
                array.fill(0)
            backend.run(launch)
            total += litmus.wrong_blocks(name, launch)
        return total

    records = {
        name: {
            "source": fingerprint(litmus.source(name) + litmus.source(name, fixed=True)),
            "blocks": blocks * launches,
            "wrong": wrong_blocks(name, fixed=False),
            "wrong_when_fixed": wrong_blocks(name, fixed=True),
        }
        for name in litmus.TESTS
    }
    save("litmus.json", records)


def record_whole_programs():
    def record(name):
        run = whole_programs.run(whole_programs.RIGHT[name], backend="gpu")
        print(name, run.returncode, run.stderr[-2000:], flush=True)
        source = whole_programs.fingerprint_of(whole_programs.RIGHT[name])
        return {"source": source, "status": run.returncode, "output": run.stdout}

    with ThreadPoolExecutor(12) as pool:
        records = dict(zip(whole_programs.RIGHT, pool.map(record, whole_programs.RIGHT), strict=True))
    save("whole_programs.json", records)


PARTS = {
    "programs": record_programs,
    "traffic": record_traffic,
    "faults": record_faults,
    "litmus": record_litmus,
    "whole_programs": record_whole_programs,
}
for part in sys.argv[1:] or PARTS:
    (PARTS | {"launch": launch_for_profiler})[part]()
