"""A run belongs to the code that made it. Code that cannot be traced is known by what it predicts on one split."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from jclf.engine.jobs import run_plan
from jclf.engine.plan import Plan
from jclf.engine.records import Run, RunKey, digest
from jclf.errors import InputError
from jclf.models.built_in import BuiltIn
from jclf.training.examples import Probabilities, Shape
from jclf.training.identity import UNKNOWN


def for_a_store(plan: Plan) -> Plan:
    """With an identity for each candidate that lacks one, so that its saved runs can be told from an edit's."""
    behaviours = {}
    for candidate in plan.trained:
        if candidate.identity.startswith(UNKNOWN):
            behaviours[candidate] = candidate.identity + digest(_first_answers(plan, candidate))
    return replace(plan, behaviours=behaviours)


def unchanged(plan: Plan, runs: Mapping[RunKey, Run], candidate: BuiltIn) -> BuiltIn:
    """The candidate, ready for more training, if its code still computes what it did for these runs."""
    now = candidate.identified(Shape.of(plan.data))
    for before, after in {a: b for (a, _), (b, _) in zip(candidate.singles, now.singles, strict=True)}.items():
        is_same = before.identity == after.identity
        if before.identity.startswith(UNKNOWN):
            recorded = runs[plan.key(before, plan.seeds_of(before, 0)[0], 0)].probabilities
            is_same = np.allclose(_first_answers(plan, after), recorded, atol=1e-3, equal_nan=True)
        if not is_same:
            raise InputError(
                f"{before} no longer computes what it did in the sweep. Its code, or a value that it reads, has "
                "changed, or it draws random numbers without its key. Undo the change, or run the sweep again."
            )
    return now


def _first_answers(plan: Plan, candidate: BuiltIn) -> Probabilities:
    alone = Plan(plan.data, [candidate], plan.seeds_of(candidate, 0)[:1], plan.splits[:1], score_train=False)
    (run,) = run_plan(alone, store=None, progress=False).values()
    return run.probabilities
