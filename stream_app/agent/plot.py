"""The plot of possible frequencies, with the forecast on top."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from stream_app.agent.counts import Floats
from stream_app.agent.files import AnyPath, about
from stream_app.errors import InputError
from stream_app.names import printable

PLOT_POINTS = 200_000
_TICKS = 60
# Labels are text, never formulas. The fixed salt and the missing date make a plot the same file each time.
_STYLE: dict[Any, Any] = {"text.parse_math": False, "text.usetex": False, "svg.hashsalt": "stream-app"}
_UNDATED = {"png": {}, "svg": {"Date": None}, "pdf": {"CreationDate": None}}


def save_plot(
    path: AnyPath, labels: Sequence[str], forecast: Floats, draws: Floats, x_label: str, y_label: str, title: str
) -> None:
    kind = Path(path).suffix.lower().removeprefix(".")
    if kind not in _UNDATED:
        raise InputError(f"{path}: a plot's file must end in .png, .svg or .pdf")
    if draws.size > PLOT_POINTS:
        raise InputError(
            f"the plot would have {draws.size:,} points, and the limit is {PLOT_POINTS:,}; use fewer draws"
        )
    draws = draws.reshape(len(draws), -1)
    places = np.arange(len(labels))
    with rc_context(_STYLE):
        figure = Figure(figsize=(min(max(6.4, 0.25 * len(labels)), 16), 4.2), layout="constrained")
        axes = figure.subplots()
        # A lone value has no neighbour to draw a line to.
        ends = places if len(places) > 1 else np.array([-0.2, 0.2])
        lines = np.stack(np.broadcast_arrays(ends, draws), axis=-1)
        opacity = min(0.5, 1.6 / math.sqrt(len(draws)))
        axes.add_collection(LineCollection(list(lines), color="#4477aa", linewidth=0.7, alpha=opacity))
        axes.plot([], [], color="#4477aa", linewidth=0.7, label=f"possible frequencies ({len(draws):,} draws)")
        axes.plot(places, forecast, color="#aa3377", linewidth=2.5, marker="o", label="forecast")
        step = math.ceil(len(labels) / _TICKS)
        ticks = [_shortened(label, 30) for label in labels[::step]]
        crowded = len(ticks) * max(map(len, ticks)) > 60
        axes.set_xticks(places[::step], ticks, rotation=45 * crowded, ha="right" if crowded else "center")
        axes.set(xlabel=_shortened(x_label, 70), ylabel=_shortened(y_label, 45), title=_shortened(title, 70))
        axes.set_ylim(0, min(1.02, 1.05 * max(draws.max(), forecast.max())))
        axes.spines[["top", "right"]].set_visible(False)
        figure.legend(loc="outside lower center", ncols=2, frameon=False)
        with about(path):
            figure.savefig(path, format=kind, dpi=150, metadata=_UNDATED[kind])


def _shortened(text: str, length: int) -> str:
    text = printable(text)
    return text if len(text) <= length else text[: length - 1] + "…"
