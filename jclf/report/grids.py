"""Plots made of cells: heat maps and sheets of images."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from jaxtyping import Num
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.patches import Rectangle

from jclf.models.settings import show
from jclf.report.axes import axes_or_new, literal
from jclf.selection.means import marked


def plot_confusion(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw a confusion table. Colour is the share of the true class, and zeros are left blank."""
    classes, counts = len(table), table.to_numpy()
    side = float(np.clip(2.5 + 0.27 * classes, 4, 14))
    ax = axes_or_new(ax, (side + 0.9, side))
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    root = PowerNorm(0.5, vmin=0, vmax=1)  # which keeps small mistakes visible
    for colours, cells, name in (
        ("Oranges", ~np.eye(classes, dtype=bool), "wrong"),
        ("Blues", np.eye(classes, dtype=bool), "right"),
    ):
        picture = ax.imshow(np.ma.masked_array(shares, ~cells | (counts == 0)), cmap=colours, norm=root)
        key = ax.inset_axes((1.04, 0.53 * (name == "right"), 0.03, 0.47))
        ax.figure.colorbar(picture, cax=key, ticks=[0, 0.1, 0.5, 1], label=f"share {name}")
    names, size = ([literal(label, 24) for label in table.index], 10 if classes <= 12 else 8 if classes <= 40 else 4)
    ax.set_xticks(range(classes), names, rotation=90 if max(map(len, names)) > 3 else 0, fontsize=size)
    ax.set_yticks(range(classes), names, fontsize=size)
    for row, column in np.argwhere(counts).tolist() if classes <= 40 else ():
        colour = "white" if shares[row, column] > 0.35 else "black"
        ax.text(column, row, counts[row, column], ha="center", va="center", fontsize=size - 1, color=colour)
    ax.set(xlabel="predicted", ylabel="true")
    return ax


def plot_heat_map(table: pd.DataFrame, ax: Axes | None = None, label: str = "error") -> Axes:
    """Draw `Results.table(rows, columns)` or `Results.error_table()`. `label` says what the values are."""
    ax = axes_or_new(ax, (3 + 0.9 * table.shape[1], 1.6 + 0.4 * len(table)))
    values = table.to_numpy(float, na_value=np.nan)
    picture = ax.imshow(values, cmap="Blues", aspect="auto")
    rows = [", ".join(map(show, row)) if table.index.nlevels > 1 else show(row) for row in table.index]
    ax.set_xticks(range(table.shape[1]), [literal(show(name), 16) for name in table.columns])
    ax.set_yticks(range(len(table)), [literal(name, 40) for name in rows])
    for (row, column), text in np.ndenumerate(marked(table).to_numpy()):
        if isinstance(text, str) or np.isfinite(values[row, column]):
            text = text.replace(" (", "\n(") if isinstance(text, str) else f"{text:.3f}"
            colour = "white" if np.asarray(picture.norm(values[row, column])) > 0.6 else "black"
            ax.text(column, row, text, fontsize=8 if "(" in text else None, ha="center", va="center", color=colour)
    ax.figure.colorbar(picture, ax=ax, label=literal(label))
    ax.set(xlabel=literal(table.columns.name or ""), ylabel=literal(", ".join(map(str, table.index.names))))
    return ax


def plot_images(
    images: Num[np.ndarray, "count height width *colour"],
    captions: Sequence[str] = (),
    columns: int = 10,
    signed: bool = False,
    ax: Axes | None = None,
    wrong: Sequence[bool] = (),
) -> Axes:
    """A sheet of images. Those marked `wrong` get a red frame and caption.

    `signed` ones, such as weights, run from blue through white to red, each to its own scale.
    """
    columns, aspect = min(columns, len(images)), images.shape[1] / images.shape[2]
    lines = max((caption.count("\n") + 1 for caption in captions), default=0)
    rows, pitch = math.ceil(len(images) / columns), aspect + 0.1 + 0.17 * lines
    ax = axes_or_new(ax, (1.1 * columns, max(1.0, rows * pitch) + 0.4))
    for index, image in enumerate(images.astype(float)):
        left, top = 1.1 * (index % columns), pitch * (index // columns)
        low, high = (-np.abs(image).max(), np.abs(image).max()) if signed else (images.min(), images.max())
        shades = (image - float(low)) / (float(high) - float(low) or 1)
        ax.imshow(
            shades,
            "RdBu_r" if signed else "gray",
            vmin=0,
            vmax=1,
            extent=(left, left + 1, top + aspect, top),
            interpolation="nearest",
        )
        look: dict = {"ha": "center", "va": "top", "fontsize": 8}
        if len(wrong) and wrong[index]:
            ax.add_patch(Rectangle((left, top), 1, aspect, fill=False, color="red", linewidth=3, clip_on=False))
            look |= {"color": "red", "fontweight": "bold"}
        if len(captions):
            ax.text(left + 0.5, top + aspect + 0.05, literal(captions[index]), **look)
    if signed:
        key = ax.figure.colorbar(ax.images[-1], cax=ax.inset_axes((1.01, 0.1, 0.012, 0.8)))
        key.set_ticks([0, 0.5, 1], labels=["negative", "0", "positive"], fontsize=8)
    ax.set(xlim=(0, 1.1 * columns - 0.1), ylim=(rows * pitch, 0))
    ax.set_axis_off()
    return ax
