"""What the plots share."""

import math
from typing import Any

from matplotlib.axes import Axes


def axes_or_new(ax: Axes | None, size: tuple[float, float] = (6.4, 4.4)) -> Axes:
    if ax is None:
        from matplotlib import pyplot  # slow to import, and a report draws on its own figures

        ax = pyplot.subplots(figsize=size, layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def legend_above(ax: Axes) -> Axes:
    """A legend that can never cover a curve. A title moves up to make room."""
    _, labels = ax.get_legend_handles_labels()
    columns = max(1, min(3, 62 // (max(map(len, labels), default=0) + 7)))
    ax.legend(
        frameon=False, fontsize="small", ncols=columns, loc="lower left", bbox_to_anchor=(0, 1), borderaxespad=0.2
    )
    ax.set_title(ax.get_title(), y=1, pad=8 + 14 * math.ceil(len(labels) / columns))
    return ax


def literal(text: Any, longest: int = 60) -> str:
    """Text that matplotlib shows as it is: it would read $x$ as a formula, and hide _x from a legend."""
    text = str(text) if len(str(text)) <= longest else f"{str(text)[: longest - 1]}…"
    return " " * text.startswith("_") + text.replace("$", r"\$")
