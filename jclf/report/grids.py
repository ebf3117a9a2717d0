"""Plots made of cells: confusion heat maps and sheets of images."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from jaxtyping import Num
from matplotlib.axes import Axes

from jclf.report.axes import axes_or_new, plain


def plot_confusion(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw a confusion table. Colour is the share of the true class, and zeros are left blank."""
    classes, counts = len(table), table.to_numpy()
    side = float(np.clip(2.5 + 0.27 * classes, 4, 14))
    ax = axes_or_new(ax, (side, side))
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    ax.imshow(np.sqrt(shares), cmap="Blues", vmin=0, vmax=1)  # the root keeps small mistakes visible
    names, size = ([plain(label, 24) for label in table.index], 10 if classes <= 12 else 8 if classes <= 40 else 4)
    ax.set_xticks(range(classes), names, rotation=90 if max(map(len, names)) > 3 else 0, fontsize=size)
    ax.set_yticks(range(classes), names, fontsize=size)
    for row, column in np.argwhere(counts).tolist() if classes <= 40 else ():
        colour = "white" if shares[row, column] > 0.35 else "black"
        ax.text(column, row, counts[row, column], ha="center", va="center", fontsize=size - 1, color=colour)
    ax.set(xlabel="predicted", ylabel="true")
    return ax


def plot_images(
    images: Num[np.ndarray, "count height width *colour"],
    captions: Sequence[str] = (),
    columns: int = 10,
    signed: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """A sheet of images. `signed` ones, such as weights, run from blue through white to red, each to its own scale."""
    columns, aspect = min(columns, len(images)), images.shape[1] / images.shape[2]
    lines = max((caption.count("\n") + 1 for caption in captions), default=0)
    rows, pitch = math.ceil(len(images) / columns), aspect + 0.1 + 0.17 * lines
    ax = axes_or_new(ax, (1.1 * columns, max(1.0, rows * pitch) + 0.4))
    for index, image in enumerate(images.astype(float)):
        left, top = 1.1 * (index % columns), pitch * (index // columns)
        low, high = (-np.abs(image).max(), np.abs(image).max()) if signed else (images.min(), images.max())
        shades = (image - float(low)) / (float(high) - float(low) or 1)
        ax.imshow(shades, "RdBu_r" if signed else "gray", vmin=0, vmax=1, extent=(left, left + 1, top + aspect, top))
        if len(captions):
            ax.text(left + 0.5, top + aspect + 0.03, plain(captions[index]), ha="center", va="top", fontsize=8)
    ax.set(xlim=(0, 1.1 * columns - 0.1), ylim=(rows * pitch, 0))
    ax.set_axis_off()
    return ax
