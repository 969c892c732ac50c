"""A figure that shows itself in a notebook, with no global plotting state."""

import io
from typing import Any

from matplotlib.figure import Figure

BLUE, ORANGE, GREEN, GREY, PALE = "#3572b0", "#e08a1e", "#2a9950", "#707070", "#e6e6e6"
_SCREEN_DPI = 90


class Picture:
    def __init__(self, description: str, width: float, height: float, rows: int = 1, columns: int = 1) -> None:
        self.description = description
        self.figure = Figure((width, height), layout="constrained", facecolor="white")
        self.axes: list[Any] = list(self.figure.subplots(rows, columns, squeeze=False).flat)
        for axes in self.axes:
            axes.spines[["top", "right"]].set_visible(False)
            axes.tick_params(labelsize=9)

    def _repr_png_(self) -> tuple[bytes, dict[str, Any]]:
        image = io.BytesIO()
        self.figure.savefig(image, format="png", dpi=2 * _SCREEN_DPI)
        return image.getvalue(), {
            "width": round(self.figure.get_figwidth() * _SCREEN_DPI),
            "alt": self.description,
        }

    def __repr__(self) -> str:
        return f"<picture: {self.description}>"


def title(axes: Any, text: str) -> None:
    axes.set_title(text, loc="left", fontsize=10)
