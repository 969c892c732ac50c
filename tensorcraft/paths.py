"""Where the shipped files are."""

from pathlib import Path

PACKAGE = Path(__file__).parent
KERNELS = PACKAGE / "kernels"
INCLUDE = KERNELS / "include"
RECORDED = PACKAGE / "recorded"
# A wheel holds the chapters inside the package; a checkout has them beside it.
_MATERIAL = PACKAGE / "material" if (PACKAGE / "material").is_dir() else PACKAGE.parent
COURSE = _MATERIAL / "course"
SOLUTIONS = _MATERIAL / "solutions"
