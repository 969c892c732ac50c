"""A notebook widget that steps through one warp's accesses."""

from typing import Any

import ipywidgets as widgets

from tensorcraft import display
from tensorcraft.common.hardware import WARP
from tensorcraft.plots import omissions
from tensorcraft.plots.lane_values import UNINITIALIZED, lane_values
from tensorcraft.plots.picture import counted
from tensorcraft.plots.warp_steps import steps_of_warp
from tensorcraft.trace import Trace


class Stepper(widgets.VBox):
    """`slider.value` counts accesses from 1, and `picture` and `values` are those on show."""

    def __init__(self, trace: Trace, warp: int) -> None:
        self._trace, self._warp, self._steps = trace, warp, steps_of_warp(trace, warp)
        self._omissions = omissions.of_the_log(trace)
        self.caption = widgets.HTML()
        if not self._steps:
            self.caption.value = self._caption(access=None, faults=[])
            super().__init__([self.caption])
            return
        # Drawing takes longer than a drag does, so the picture follows when the slider is let go.
        self.slider = widgets.IntSlider(1, 1, len(self._steps), continuous_update=False, layout={"flex": "1"})
        self.previous, self.next = self._button("Previous", -1), self._button("Next", 1)
        self.image = widgets.Image(layout={"width": "100%"})
        self.table = widgets.HTML()
        # The controls come first, so that they stay under the pointer as the picture's height changes.
        controls = widgets.HBox([self.previous, self.next, self.slider])
        super().__init__([controls, self.caption, self.image, self.table])
        self.slider.observe(lambda _: self._show(), "value")
        self._show()
        self.image.layout.margin, self.layout.max_width = "0", f"{self.picture.pixels_wide}px"

    def _button(self, label: str, distance: int) -> widgets.Button:
        def move(_: widgets.Button) -> None:
            self.slider.value += distance

        button = widgets.Button(description=label, layout={"width": "7em"})
        button.on_click(move)
        return button

    def _show(self) -> None:
        position, count = self.slider.value, len(self._steps)
        step = self._steps[position - 1]
        self.picture = step.picture()
        self.image.value = self.picture.png()
        self.values = lane_values(self._trace, step.access)
        self.table.value = display.render(
            "lane_values.html", values=self.values, access=step.access, uninitialized=UNINITIALIZED, warp_size=WARP
        )
        text = self._trace.text_of(step.access.line)
        self.caption.value = self._caption(
            access=step.access, faults=step.fault_sentences(), text=text, position=position, count=count
        )
        self.previous.disabled, self.next.disabled = position == 1, position == count

    def _caption(self, **step: Any) -> str:
        findings = display.quoted(self._trace.findings, self._trace.source)
        return display.render("step.html", warp=self._warp, omissions=self._omissions, findings=findings, **step)

    def __repr__(self) -> str:
        accesses = counted(len(self._steps), "access", "accesses")
        return f"<{accesses} by warp {self._warp}: run this cell in a notebook to step through them>"
