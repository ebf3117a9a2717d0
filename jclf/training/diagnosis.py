"""What an unpenalised logistic regression keeps of its rows for a summary: its covariance, and any separation."""

import numpy as np
from jaxtyping import Bool, Float, Int


def diagnose(
    x: Float[np.ndarray, "rows terms"],
    y: Int[np.ndarray, " rows"],
    counts: np.ndarray,
    weights: np.ndarray,
    p: np.ndarray,
) -> dict[str, np.ndarray]:
    """What a summary needs from the training rows.

    `counts` are the rows' own weights, which count as numbers of observations. `weights` include those of the classes.
    """
    # The first class is the reference, with a score of 0, as in R's glm and multinom.
    scores = np.pad(x @ against_the_first(p), ((0, 0), (1, 0)))
    logs = scores - np.logaddexp.reduce(scores, axis=1, keepdims=True)
    totals, others = np.bincount(y, weights), scores.shape[1] - 1
    deviances = -2 * np.array([weights @ logs[np.arange(len(y)), y], weights @ np.log(totals[y] / totals.sum())])
    fitted, targets = np.exp(logs[:, 1:]), np.eye(others + 1)[y, 1:]
    variances = -fitted[:, :, None] * fitted[:, None, :]
    variances[:, range(others), range(others)] = -fitted * np.expm1(logs[:, 1:])

    rooted = np.sqrt(weights)[:, None] * x
    norms = np.linalg.norm(rooted, axis=0)
    norms[norms == 0] = 1
    _, strengths, directions = np.linalg.svd(np.linalg.qr(rooted / norms, mode="r"))
    rank = np.count_nonzero(strengths > 1e-7 * strengths[0])
    collinear = np.abs(directions[rank:]).max(axis=0, initial=0) > 1e-4

    # In a basis where XᵀX is the identity, the information's eigenvalues are averages of σ(1 − σ).
    # Separation makes one vanish, but so can a steep fit, so a small one only calls for the exact test.
    basis = directions[:rank].T / strengths[:rank] / norms[:, None]
    whitened = rooted @ basis
    blocks = [[whitened.T @ (variances[:, a, b, None] * whitened) for b in range(others)] for a in range(others)]
    values, vectors = np.linalg.eigh(np.block(blocks))
    root = np.kron(np.eye(others), basis) @ vectors / np.sqrt(np.maximum(values, 1e-30))
    separable, separating = _separation(x, y, others) if values[0] < 1e-6 else (False, np.zeros(x.shape[1], bool))
    covariance, sandwich = root @ root.T, not np.allclose(weights, counts)
    if sandwich and not separable:
        # Class weights are no observations. H⁻¹ (Σ gᵢgᵢᵀ) H⁻¹ uses the spread of the rows' gradients instead,
        # each enlarged by its leverage (HC3), without which a rare class gets errors that are too small.
        per_count, by_class = weights / counts, x @ root.reshape(others, x.shape[1], -1)
        leverage = per_count[:, None, None] * variances @ np.einsum("ari,bri->rab", by_class, by_class)
        residuals = np.linalg.solve((1 + 1e-9) * np.eye(others) - leverage, (targets - fitted)[:, :, None])
        gradients = (np.sqrt(counts) * per_count)[:, None] * (residuals * x[:, None, :]).reshape(len(x), -1)
        influence = gradients @ covariance
        covariance = influence.T @ influence
    return {
        "covariance": covariance,
        "sandwich": np.array(sandwich),
        "deviances": deviances,
        "collinear": collinear,
        "separable": np.array(separable),
        "separating": separating,
    }


def against_the_first(p: Float[np.ndarray, "terms outputs"]) -> Float[np.ndarray, "terms other_classes"]:
    return p if p.shape[1] == 1 else p[:, 1:] - p[:, :1]


def _separation(x: np.ndarray, y: np.ndarray, others: int) -> tuple[bool, Bool[np.ndarray, " terms"]]:
    """Whether some scores put no row behind another class, and at least one ahead; and the terms that they use."""
    from scipy.optimize import linprog

    nothing = np.zeros(x.shape[1], bool)
    if others > 1 and x.size * others**2 > 2_000_000:
        return True, nothing  # The exact test would take minutes, so the vanishing information must do.
    largest, classes = np.abs(x).max(axis=0), np.eye(others + 1)[:, 1:]
    row, rival = np.nonzero(np.arange(others + 1) != y[:, None])
    signs, scaled = classes[y[row]] - classes[rival], x[row] / np.where(largest > 0, largest, 1)
    rows = (signs[:, :, None] * scaled[:, None, :]).reshape(len(row), -1)
    rows = np.unique(rows / np.linalg.norm(rows, axis=1, keepdims=True), axis=0)
    exact = {"primal_feasibility_tolerance": 1e-10, "presolve": False}
    best = linprog(-rows.sum(axis=0), A_ub=-rows, b_ub=np.zeros(len(rows)), bounds=(-1, 1), options=exact)
    if not best.success or -best.fun <= 1e-4:
        return False, nothing
    # Name few terms: the scores with the least Σ |coefficient| that separate the same rows. Intercepts are free.
    margins, cost = (rows @ best.x > 1e-7).astype(float), np.append(np.ones(x.shape[1] - 1), 1e-6)
    sparse = linprog(np.tile(cost, 2 * others), A_ub=np.hstack([-rows, rows]), b_ub=-margins)
    direction = np.abs(np.subtract(*np.split(sparse.x, 2)) if sparse.success else best.x).reshape(others, -1)
    return True, direction.max(axis=0) > 1e-6 * direction.max()
