"""Intervals, and the price of having chosen, from resampling held-out predictions. Nothing is retrained.

The correction is the bootstrap bias-corrected cross-validation of Tsamardinos, Greasidou and Borboudakis
(Machine Learning 107, 2018): in each resample, choose on the rows drawn and score on the rows left out.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

RESAMPLES, MOST_UNITS = 1_000, 20_000
Z95 = 1.959964


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


class Resamples(NamedTuple):
    """Every candidate's score on all the rows, and within each resample."""

    overall: Float[np.ndarray, " candidates"]
    drawn: Float[np.ndarray, "resamples candidates"]
    left_out: Float[np.ndarray, "resamples candidates"]
    left_out_weight: Float[np.ndarray, " resamples"]
    units: int


def renumbered(units: Int[np.ndarray, " rows"]) -> Int[np.ndarray, " rows"]:
    """From 0. Very many are dealt into packets at random, which resample with the same spread, and far sooner."""
    units = np.unique(units, return_inverse=True)[1]
    count = units.max() + 1
    return units if count <= MOST_UNITS else np.random.default_rng(0).permutation(count)[units] % MOST_UNITS


def draws(units: int, resamples: int = RESAMPLES) -> Iterator[Float[np.ndarray, "some_resamples units"]]:
    """How often each unit is drawn, for some resamples at a time. They are seeded, so every metric sees the same."""
    generator, step = np.random.default_rng(0), max(1, 8_000_000 // units)
    for start in range(0, resamples, step):
        picks = (generator.integers(units, size=units) for _ in range(min(step, resamples - start)))
        yield np.array([np.bincount(picked, minlength=units) for picked in picks], np.float64)


def winner(resamples: Resamples, eligible: Int[np.ndarray, " candidates"]) -> int:
    """The best candidate on all the rows. A tie goes to the first."""
    return int(eligible[resamples.overall[eligible].round(12).argmin()])


def winners(resamples: Resamples, eligible: Int[np.ndarray, " candidates"]) -> Int[np.ndarray, " resamples"]:
    """The best candidate on the rows drawn in each resample."""
    return eligible[resamples.drawn[:, eligible].round(12).argmin(axis=1)]


def luck(resamples: Resamples, eligible: Int[np.ndarray, " candidates"]) -> float:
    """How much better a resample's winner looks on the rows that chose it than it is on all of them."""
    chosen = winners(resamples, eligible)
    return max(0.0, np.nanmean(resamples.overall[chosen] - resamples.drawn[np.arange(len(chosen)), chosen]))


def resample(
    losses: Float[np.ndarray, "candidates rows"], weights: Float[np.ndarray, " rows"], units: Int[np.ndarray, " rows"]
) -> Resamples:
    """Draw whole units (groups, sets of copies, or single rows) with replacement."""
    units = renumbered(units)
    totals = np.array([np.bincount(units, loss * weights) for loss in (*losses, 1)])
    count, drawn, left_out = totals.shape[1], [], []
    for times in draws(count):
        drawn.append(times @ totals.T)
        left_out.append((times == 0) @ totals.T)
    with np.errstate(invalid="ignore"):  # with very few units, a resample may leave none out
        parts = (totals.sum(axis=1), np.concatenate(drawn), np.concatenate(left_out))
        overall, within, outside = (sums[..., :-1] / sums[..., -1:] for sums in parts)
    return Resamples(overall, within, outside, left_out_weight=parts[2][:, -1], units=count)


def fixed(resamples: Resamples, candidate: int) -> Estimate:
    """For a candidate that was not chosen on these rows.

    Resampling a few units understates their spread, so the interval is widened as Student's t widens a normal one.
    """
    from scipy.special import stdtrit

    value, freedom = resamples.overall[candidate], max(1, resamples.units - 1)
    widening = stdtrit(freedom, 0.975) / Z95 * np.sqrt(1 + 1 / freedom)
    return from_samples(value, np.maximum(0, value + widening * (resamples.drawn[:, candidate] - value)))


def corrected(choose_by: Resamples, score_by: Resamples, eligible: Int[np.ndarray, " candidates"]) -> Estimate:
    """For the best of `eligible`, where a tie goes to the first: its score, plus the price of choosing.

    The price is how much worse each resample's own winner does than the overall winner on the rows left out.
    Resamples count by those rows' weight. A plain mean of their scores would underrate a large group.
    """
    best = winner(choose_by, eligible)
    usable = np.flatnonzero(score_by.left_out_weight[: len(choose_by.drawn)] > 0)
    if not len(usable):
        return fixed(score_by, best)
    chosen = winners(choose_by, eligible)[usable]
    scores = score_by.left_out[usable, chosen]
    price = np.average(scores - score_by.left_out[usable, best], weights=score_by.left_out_weight[usable])
    return from_samples(max(0, score_by.overall[best] + price), scores)


def difference(resamples: Resamples, a: int, b: int, by_seed: Float[np.ndarray, " seeds"]) -> Estimate:
    """a − b on the same rows. `by_seed` holds that difference for each seed, whose luck counts as well."""
    gaps = resamples.drawn[:, a] - resamples.drawn[:, b]
    if (seeds := len(by_seed)) > 1:
        gaps = gaps + by_seed.std(ddof=1) / np.sqrt(seeds) * np.random.default_rng(0).standard_t(seeds - 1, len(gaps))
    return from_samples(resamples.overall[a] - resamples.overall[b], gaps)


def at_least_binomial(estimate: Estimate, rows: float) -> Estimate:
    """Widen an error rate's interval to Wilson's. With no errors at all, the bootstrap alone claims 0 to 0."""
    rate, pull = estimate.value, Z95**2 / rows
    centre = (rate + pull / 2) / (1 + pull)
    half = np.sqrt(pull * max(rate * (1 - rate), 0) + pull**2 / 4) / (1 + pull)
    return Estimate(
        rate, float(max(0, min(estimate.low, centre - half))), float(min(1, max(estimate.high, centre + half)))
    )


def from_samples(value: float, samples: np.ndarray) -> Estimate:
    samples = samples[np.isfinite(samples)]
    low, high = np.percentile(samples, [2.5, 97.5]) if len(samples) else (value, value)
    return Estimate(float(value), float(min(low, value)), float(max(high, value)))
