import pytest

from tensorcraft.runtime.selection import choose

pytest.register_assert_rewrite("chapter_suite", "installed", "operator_suite")


def pytest_collection_modifyitems(config, items):
    if choose().device.backend == "sim":
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("gpu")])
        items[:] = [item for item in items if not item.get_closest_marker("gpu")]


def pytest_terminal_summary(terminalreporter):
    choice = choose()
    left_out = f" {choice.why_no_gpu} Tests marked `gpu` were left out: list them with `grep -r mark.gpu tests`."
    terminalreporter.write_line(f"Kernels ran on the {choice.device}.{left_out if choice.why_no_gpu else ''}")


@pytest.fixture
def simulator_only(monkeypatch):
    monkeypatch.setenv("TENSORCRAFT_BACKEND", "sim")
