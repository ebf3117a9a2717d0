"""Choose a blend's members and weights from held-out probabilities, and score it on rows that did not choose them.

The choice is the ensemble selection of Caruana, Niculescu-Mizil, Crew and Ksikes (ICML 2004).
"""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
from jaxtyping import Float, Int

from jclf.data.dependence.folds import assign_folds
from jclf.data.dependence.sets import by_first_appearance
from jclf.engine.jobs import mixed_run
from jclf.engine.plan import Plan
from jclf.engine.records import Run, RunKey, digest
from jclf.engine.store import Store
from jclf.errors import InputError
from jclf.models.blend import Blend
from jclf.models.built_in import BuiltIn
from jclf.scores.metrics import row_weights
from jclf.training.examples import Probabilities

MOST_MEMBERS, STEPS, PARTS = 4, 15, 10
Records = Mapping[RunKey, Run]
Gram = Float[np.ndarray, "candidates candidates"]


def greedy_weights(gram: Gram) -> Float[np.ndarray, " candidates"]:
    """Add, again and again, the candidate that most lowers the Brier score of the mean. Keep the best mean on the way.

    `gram` holds the products of the candidates' residuals, so the score of the weights w is wᵀ · gram · w.
    """
    counts = np.zeros(len(gram))
    best, lowest = counts, np.inf
    for step in range(1, STEPS + 1):
        scores = (counts @ gram @ counts + 2 * gram @ counts + np.diag(gram)) / step**2
        if np.count_nonzero(counts) == MOST_MEMBERS:
            scores[counts == 0] = np.inf
        counts[scores.argmin()] += 1
        if scores.min() < lowest * (1 - 1e-9):
            best, lowest = counts / step, scores.min()
    return best


def unsettled_blends(plan: Plan) -> list[Blend]:
    return [each for each in plan.candidates if isinstance(each, Blend) and not each.is_settled]


def with_blends_chosen(plan: Plan, records: Records, store: Store | None, metric: str) -> tuple[Plan, Records]:
    """Each blend gives way to one with weights from all the held-out rows, whose runs are scored without them."""
    for blend in unsettled_blends(plan):
        pool, parts = [each for each in blend.members if not _diverged(plan, records, each)], _parts(plan)
        if len(plan.candidates) > 1 and (len(pool) < 2 or parts is None):
            plan = replace(plan, candidates=[each for each in plan.candidates if each != blend])
            continue
        if not pool or parts is None:
            raise InputError("A blend needs a member that does not diverge, and at least two held-out rows or groups.")

        grams = _grams(plan, records, pool, parts, metric)
        weights = greedy_weights(grams.sum(axis=0))
        picked = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]
        chosen = Blend([pool[index] for index in picked], weights[picked], picked_from=blend.members)
        without_part = np.array([greedy_weights(np.delete(grams, part, 0).sum(axis=0)) for part in range(len(grams))])

        choice = digest(plan.candidate_keys[blend], plan.split_keys, metric == "balanced_error")
        candidates = list(dict.fromkeys(chosen if each == blend else each for each in plan.candidates))
        settled = replace(
            plan, candidates=candidates, behaviours=plan.identities, choices={**plan.choices, chosen: choice}
        )
        runs = []
        for index, split in enumerate(plan.splits):
            by_row = without_part[parts[split.held_out]]
            shares = np.einsum("rm,mrc->rc", by_row, _held_out(plan, records, pool, index))
            runs.append(mixed_run(settled, records, chosen, index, shares))
        with store or nullcontext():
            if store:
                store.add(runs)
        plan, records = settled, {**records, **{run.key: run for run in runs}}
    return plan, records


def _parts(plan: Plan) -> Int[np.ndarray, " rows"] | None:
    """The held-out rows in stratified parts that cut no unit, and −1 for the others. None if they are one unit."""
    data, parts = plan.data, np.full(len(plan.data), -1)
    rows = np.unique(np.concatenate([split.held_out for split in plan.splits if split.held_out is not None]))
    units = by_first_appearance(data.units.codes[rows])
    if not units.any():
        return None
    parts[rows] = assign_folds(data.y[rows], units, min(PARTS, units.max() + 1), seed=1)
    return parts


def brier_gram(plan: Plan, records: Records, pool: list[BuiltIn], metric: str) -> Gram:
    """Over all the held-out rows."""
    held_out = np.concatenate([split.held_out for split in plan.splits if split.held_out is not None])
    return _grams(plan, records, pool, np.isin(np.arange(len(plan.data)), held_out) - 1, metric)[0]


def _grams(
    plan: Plan, records: Records, pool: list[BuiltIn], parts: Int[np.ndarray, " rows"], metric: str
) -> Float[np.ndarray, "parts candidates candidates"]:
    y, weights = plan.data.y, np.zeros(len(parts))
    weights[parts >= 0] = row_weights(metric, y[parts >= 0])
    grams = np.zeros((parts.max() + 1, len(pool), len(pool)))
    for index, (_, rows, share) in enumerate(plan.splits):
        if share == 1 and rows is not None:
            residuals = _held_out(plan, records, pool, index)
            residuals[:, np.arange(len(rows)), y[rows]] -= 1
            for part in np.unique(parts[rows]):
                own = parts[rows] == part
                flat = (residuals[:, own] * np.sqrt(weights[rows[own]])[:, None]).reshape(len(pool), -1)
                grams[part] += flat @ flat.T
    return grams


def _held_out(plan: Plan, records: Records, pool: list[BuiltIn], split: int) -> Float[np.ndarray, "pool rows classes"]:
    def of(member: BuiltIn) -> Probabilities:
        parts = member.singles
        return np.mean([records[plan.key(*part, split)].probabilities for part in parts], axis=0)

    return np.array([of(member) for member in pool])


def _diverged(plan: Plan, records: Records, member: BuiltIn) -> bool:
    keys = (plan.key(*part, split) for part in member.singles for split in range(len(plan.splits)))
    return any(records[key].history.status == "diverged" for key in keys)
