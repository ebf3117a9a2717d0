"""Tell ids and serial numbers from measurements. In a table that is sorted by class, they give the class away."""

import math

import numpy as np
from jaxtyping import Float, Num

from jclf.data.dependence.consequence import with_or_without
from jclf.data.dependence.guess import Codes, Guess
from jclf.data.names import named_as_id, named_as_numbering, named_as_serial
from jclf.errors import InputError

FEW = 10


def suspect_serial(name: str, values: Float[np.ndarray, " rows"], y: Codes, columns: int) -> tuple[str, bool] | None:
    """The evidence that a column, one of so many, is an id; and whether the case is plain."""
    known = ~np.isnan(values)
    values, y = values[known], y[known]
    if (values % 1 != 0).any():
        return None
    distinct = np.unique(values)
    no_repeats = len(distinct) == len(values)
    if (no_repeats and named_as_serial(name)) or ((no_repeats or len(distinct) > FEW) and named_as_id(name)):
        return "its name and its values are those of an id", True
    if len(values) < 2 * FEW or len(distinct) < 0.9 * len(values):
        return None

    steps = np.diff(values)
    in_order = (steps >= 0).all() or (steps <= 0).all()
    if in_order and np.median(np.abs(steps)) == 1 and distinct[0] % 100 <= 1:
        return "it counts the rows", True
    if in_order and np.count_nonzero(np.diff(y)) < min(2 * len(np.unique(y)), len(y) / 4):
        return "its whole numbers run in order through a table that is sorted by class", named_as_numbering(name)
    if _chance_of_so_few_repeats(distinct, len(values)) < 0.001 / columns:
        return "measurements as close together as its whole numbers would often coincide", named_as_numbering(name)
    return None


def settle_serial(
    name: str,
    evidence: str,
    plain: bool,
    values: Float[np.ndarray, " rows"],
    others: list[Num[np.ndarray, " rows"]],
    y: Codes,
    to_use: str = "keep",
) -> Guess:
    """The guess that leaves a suspected column out. If the answer depends on it, only the user can say: this stops."""
    known = ~np.isnan(values)
    if not plain and _tells_the_class(values[known], y[known]):
        rest = np.column_stack([*others, np.zeros(len(y))])[known]
        if (readings := with_or_without(values[known], rest, y[known])).differ(sureness=1):
            raise InputError(
                f"Column {name!r} may be a serial number: {evidence}. The data cannot say, and it matters, since "
                f"{readings}. If it is a measurement, pass --{to_use} {name!r}; if it only numbers the rows, pass "
                f"--drop {name!r} ({to_use}= and drop= of jclf.load in Python)."
            )
    flag = f"To use it, pass --{to_use} ({to_use}= in Python)."
    return Guess("serial", f"Column {name!r} looks like an id", evidence, "It was left out.", flag, matters=False)


def _chance_of_so_few_repeats(distinct: np.ndarray, count: int) -> float:
    """Distinct whole numbers alone prove nothing: areas and incomes are like that too.

    But measurements would collide about as often as this Poisson count, and serial numbers never do.
    """
    gaps, repeats = np.diff(distinct), count - len(distinct)
    if gaps.min() == gaps.max():
        return float(gaps[0] > 1)  # 10, 20, 30 and so on are as likely the doses of an experiment.
    expected = count * math.log(2) / (2 * np.median(gaps))
    if repeats >= expected:
        return 1.0
    return math.exp(repeats - expected + repeats * math.log(expected / max(repeats, 1)))  # Chernoff's bound


def _tells_the_class(values: np.ndarray, y: Codes) -> bool:
    """Whether coarse or fine stretches of a column differ in their classes far more than shuffled rows would."""
    ranks, y = np.argsort(np.argsort(values, kind="stable")), np.unique(y, return_inverse=True)[1]
    shares = np.bincount(y) / len(y)
    for stretches in (2, 5, min(len(y) // 4, 1_000)):
        counts = np.zeros((stretches, len(shares)))
        np.add.at(counts, (ranks * stretches // len(y), y), 1)
        expected, freedom = counts.sum(axis=1, keepdims=True) * shares, (stretches - 1) * (len(shares) - 1)
        if freedom > 0 and np.sum((counts - expected) ** 2 / expected) > freedom + 6 * np.sqrt(2 * freedom):
            return True
    return False
