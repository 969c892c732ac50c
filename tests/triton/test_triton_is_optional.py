"""These need no Triton, so `make test` runs them."""

import subprocess
import sys
from types import SimpleNamespace

import pytest

import tensorcraft as tc


@pytest.mark.parametrize(
    ("module", "words"), [(None, "not installed"), (SimpleNamespace(__version__="3.1.0"), "too old")]
)
def test_the_error_says_how_to_install_it(monkeypatch, module, words):
    monkeypatch.setitem(sys.modules, "triton", module)
    with pytest.raises(ImportError, match=rf"{words}.*pip install \"\.\[triton\]\""):
        tc.triton(print)


def test_no_public_name_imports_it():
    script = "import sys; from tensorcraft import *; sys.exit('triton' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
