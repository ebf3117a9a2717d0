"""k-nearest neighbours as a model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jclf.data.encoding import Encoding
from jclf.errors import InputError
from jclf.fast import traced_vote
from jclf.fast.search import TREE_FEATURES, Index, Neighbours, search
from jclf.fast.votes import Voters, rows_taken, sorted_order, tally, voters_of
from jclf.models.built_in import BuiltIn
from jclf.models.candidate import Bundled, Fit
from jclf.models.settings import require_choice, require_count
from jclf.training.devices import local_mesh
from jclf.training.examples import Encoded, Examples, Labels, Probabilities, Shape
from jclf.training.grouping import grouped
from jclf.training.history import History
from jclf.training.job import Context, Job, Outcome, spread_over
from jclf.training.memo import Params
from jclf.training.scaling import Scaling, fit_scaling

POWERS = {"euclidean": 2, "manhattan": 1, "cosine": 2}
BALLOTS_PER_BLOCK = 1 << 22


@dataclass(frozen=True, repr=False)
class KNN(BuiltIn, Bundled):
    """A vote among the k nearest training rows, which are exactly those of a float64 brute force.

    Ties never depend on the order of the rows. Of equally near rows, the one with the smaller features (first
    column first) counts as nearer. Identical rows share whatever votes are left. A tied vote goes to the
    class with the nearer neighbour.

    Attributes:
        weights: "uniform", or "distance" for votes of 1 / distance.
        metric: "euclidean", "manhattan" or "cosine".
    """

    k: int = 5
    weights: str = "uniform"
    metric: str = "euclidean"

    always_shown: ClassVar[tuple[str, ...]] = ("k",)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count(self, "k")
        require_choice(self, "weights", ("uniform", "distance"))
        require_choice(self, "metric", tuple(POWERS))

    def complexity(self, shape: Shape) -> float:
        """It can draw about rows / k separate regions, each placed by a point."""
        return shape.rows / self.k * self.inputs(shape)

    @property
    def memorises(self) -> bool:
        return self.k <= 2 or self.weights == "distance"

    def trains_on_host(self, shape: Shape) -> bool:
        return self.inputs(shape) <= TREE_FEATURES

    @property
    def holds_rows(self) -> bool:
        return True

    @property
    def plain_name(self) -> str:
        name = "Nearest neighbour" if self.k == 1 else f"{self.k} nearest neighbours"
        return self._named(name, "weighted" * (self.weights == "distance"))

    def in_words(self, shape: Shape) -> str:
        vote = f"a vote among the {self.k} nearest training rows"
        return ("the class of the nearest training row" if self.k == 1 else vote) + self.on_features

    def check(self, shape: Shape, train_rows: int) -> None:
        if self.k > train_rows:
            raise InputError(f"k = {self.k} is more than the {train_rows} training rows. Use a smaller k.")

    def fit(self, train: Examples, key: PRNGKeyArray, context: Context) -> Fit:
        """Sort the rows and merge identical ones. From here on, their first order has left no trace."""
        self.check(train.shape, len(train))
        summing = _summing(train.encoding) if (self.metric, self.scale) == ("manhattan", "ramps") else None
        x = train.x if summing is None else _summed(np, train.x, summing)
        order, fresh = sorted_order(x)
        x, point = x.take(order, axis=0), np.cumsum(fresh) - 1
        sizes, classes = np.bincount(point), train.shape.classes
        votes = train.weights(self.class_weight)[order]
        ballots = np.bincount(point * classes + train.y[order], votes, len(sizes) * classes).reshape(-1, classes)
        scaling = fit_scaling(self.scale, train, x if summing is None else train.x, np.ones(len(x)))
        params = {
            "points": x if fresh.all() else x[fresh],
            "sizes": sizes,
            "ballots": ballots / sizes[:, None],
            "rows": train.rows[order],
            "stretch": scaling.stretch,
        }
        if summing is not None:  # A number that varies leads its ramps, which are never stretched.
            params |= {"summing": summing, "stretch": scaling.stretch[: x.shape[1]]}
        if self.metric == "cosine":
            params["centre"] = scaling.centre
        return Fit(Params(params))

    def neighbours(self, params: Params, x: Encoded) -> Neighbours:
        """Distances in scaled units, nearest first, and the rows of the training data they lead to."""
        distances, points = self._search(params, x, Context(local_mesh()))
        sizes = params["sizes"]
        if len(sizes) == len(params["rows"]):
            return Neighbours(distances, params["rows"][points])
        taken = rows_taken(sizes[points], self.k)
        firsts, before = (np.cumsum(sizes) - sizes)[points], np.cumsum(taken, axis=1) - taken
        offsets = (firsts - before).repeat(taken.ravel()).reshape(-1, self.k)
        distances = distances.repeat(taken.ravel()).reshape(-1, self.k)
        return Neighbours(distances, params["rows"][offsets + np.arange(self.k)])

    def predict(self, params: Params, x: Encoded) -> tuple[Labels, Probabilities]:
        labels, shares = _vote([self], params, x, Context(local_mesh()), np.float64)[self]
        return labels, shares

    def probabilities(self, params: Params, x: Encoded) -> Probabilities:
        return self.predict(params, x)[1]

    def apply(self, params: Params, x: Float[Array, "rows features"]) -> Float[Array, "rows classes"]:
        return self.apply_with_labels(params, x)[1]

    def apply_with_labels(self, params: Params, x: Float[Array, "rows features"]) -> tuple[Array, Array]:
        index, queries = self._index_and_queries(jnp, params, x)
        distances, points = traced_vote.nearest(index, queries, min(self.k, len(index.points)))
        sizes, ballots = (jnp.asarray(params[name])[points] for name in ("sizes", "ballots"))
        by_distance = self.weights == "distance"
        return traced_vote.vote(
            self._in_metric(jnp, distances), sizes, ballots, _voters(params).standing, self.k, by_distance
        )

    @classmethod
    def bundles(cls, candidates: Sequence[Self], shape: Shape) -> list[list[Self]]:
        """One search serves every k and both weightings."""
        return grouped(candidates, lambda knn: (knn.metric, knn.scale, knn.class_weight))

    @classmethod
    def evaluate(cls, bundle: Sequence[Self], job: Job) -> Iterator[tuple[Self, int, Outcome]]:
        params = Params(max(bundle, key=lambda knn: knn.k).fit(job.train, jax.random.key(0), job.context).params)
        held_out = _vote(bundle, params, job.queries, job.context, np.float32)
        asked = job.train.x[spread_over(len(job.train), job.train_sample)]
        on_train = _vote(bundle, params, asked, job.context, None) if job.score_train else None
        for knn in bundle:
            yield knn, job.seeds[0], Outcome(History(), on_train[knn][0] if on_train else None, *held_out[knn])

    def _search(self, params: Params, x: Encoded, context: Context) -> Neighbours:
        index, queries = self._index_and_queries(np, params, x)
        distances, indices = search(index, queries, min(self.k, len(index.points)), *context)
        return Neighbours(self._in_metric(np, distances), indices)

    def _index_and_queries(self, xp: Any, params: Params, x: Any) -> tuple[Index, Any]:
        """`xp` is NumPy, or `jax.numpy` for rows that are being traced."""
        x = _summed(xp, x, params["summing"]) if "summing" in params else x
        x = _directions(xp, Scaling.of(params).traced(x), 1) if self.metric == "cosine" else x
        return params.memo.get(self.metric, lambda: self._index(params)), x

    def _in_metric(self, xp: Any, distances: Any) -> Any:
        """Between vectors of length 1, 1 − cos is half the squared distance."""
        return xp.where(distances < 1e-12, 0, distances**2 / 2) if self.metric == "cosine" else distances

    def _index(self, params: Params) -> Index:
        points, stretch = params["points"], params["stretch"]
        if self.metric == "cosine":
            points = _directions(np, Scaling.of(params).traced(points), 0)
            stretch = np.ones(points.shape[1])
        return Index(points, stretch, POWERS[self.metric])


def _summing(encoding: Encoding) -> Int[np.ndarray, " encoded"]:
    """The column to add each encoded column to: its own or, for a ramp, that of its number.

    They all rise together, so Manhattan distances stay as they were, in a ninth of the columns.
    """
    kinds = [bend.kind for bend in encoding.bends]
    numbers = {encoding.sources[column]: column for column, kind in enumerate(kinds) if kind == "squash"}
    return np.array(
        [numbers[encoding.sources[column]] if kind == "ramp" else column for column, kind in enumerate(kinds)]
    )


def _summed(xp: Any, x: Any, summing: Int[np.ndarray, " encoded"]) -> Any:
    totals = [x[:, column] for column in range(summing.max() + 1)]
    for column in range(len(totals), x.shape[1]):
        totals[summing[column]] = totals[summing[column]] + x[:, column]
    return xp.stack(totals, axis=1)


def _directions(xp: Any, rows: Any, spare: int) -> Any:
    """Rows of length 1. A row of zeros points along one of two spare axes, at right angles to all the others."""
    lengths = xp.linalg.norm(rows, axis=1, keepdims=True)
    return xp.hstack([rows / xp.where(lengths > 0, lengths, 1), (lengths == 0) * np.eye(2)[None, spare]])


def _voters(params: Params) -> Voters:
    return params.memo.get("voters", lambda: voters_of(params["sizes"], params["ballots"]))


def _vote(
    bundle: Sequence[KNN], params: Params, x: Encoded, context: Context, dtype: type | None
) -> dict[KNN, tuple[Labels, Probabilities]]:
    """Each candidate's labels and, unless `dtype` is None, its vote shares."""
    widest, voters = max(bundle, key=lambda knn: knn.k), _voters(params)
    classes = len(voters.standing)
    answers = {knn: (np.empty(len(x), np.int16), np.empty((len(x), classes if dtype else 0), dtype)) for knn in bundle}
    step = max(1, BALLOTS_PER_BLOCK // max(widest.k * len(voters.choices), classes))
    for start in range(0, len(x), step):
        block = slice(start, start + step)
        neighbours = widest._search(params, x[block], context)
        for alike in grouped(bundle, lambda knn: knn.weights):
            by_k = {knn.k: answers[knn] for knn in alike}
            for k, votes, winners in tally(neighbours, voters, by_k, alike[0].weights == "distance"):
                by_k[k][0][block] = winners
                if dtype:
                    np.divide(votes, np.einsum("qc->q", votes)[:, None], out=by_k[k][1][block], casting="unsafe")
    return answers
