"""Train candidates of one kind: together if they are `Bundled`, and otherwise one by one."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import Any

import jax

from jclf.models.built_in import BuiltIn
from jclf.models.own import as_built_in
from jclf.models.trainable import Trainable
from jclf.training.examples import Shape
from jclf.training.grouping import grouped
from jclf.training.job import Job, Outcome
from jclf.training.memo import Params


def all_bundles(candidates: Iterable[BuiltIn], shape: Shape) -> list[list[BuiltIn]]:
    kinds = grouped(candidates, lambda candidate: (type(candidate.as_given), candidate.form))
    return [bundle for alike in kinds for bundle in _bundles_of(alike, shape)]


def _bundles_of(alike: Sequence[BuiltIn], shape: Shape) -> list[list[BuiltIn]]:
    kind: Any = type(alike[0].as_given)
    if not hasattr(kind, "bundles"):
        return [[candidate] for candidate in alike]
    return [list(map(as_built_in, bundle)) for bundle in kind.bundles([each.as_given for each in alike], shape)]


def evaluate(bundle: Sequence[Any], jobs: Sequence[Job]) -> list[list[tuple[Any, int, Outcome]]]:
    """For each job, the outcome of each candidate and seed."""
    kind, given = type(bundle[0].as_given), [candidate.as_given for candidate in bundle]
    if issubclass(kind, Trainable):
        return kind.evaluate_splits(bundle, jobs)
    if hasattr(kind, "evaluate"):
        return [[(as_built_in(each), *rest) for each, *rest in kind.evaluate(given, job)] for job in jobs]
    return [list(_one_by_one(bundle, job)) for job in jobs]


def _one_by_one(bundle: Sequence[BuiltIn], job: Job) -> Iterator[tuple[BuiltIn, int, Outcome]]:
    for candidate, seed in product(bundle, job.seeds):
        arrays, history = candidate.fit(job.train, jax.random.key(seed), job.context)
        params = Params(arrays)
        on_train = candidate.predict(params, job.train.x)[0] if job.score_train else None
        yield candidate, seed, Outcome(history, on_train, *candidate.predict(params, job.queries))
