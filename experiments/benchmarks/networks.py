"""Network benchmarks."""

import shutil
import subprocess
import tempfile
import time
import warnings
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np

import jclf
from experiments.benchmarks.harness import FLOAT32, Call, Timed, Work
from experiments.benchmarks.inputs import mnist_floats

SIZES, SEEDS, EPOCHS = (3, 6, 10, 13, 15, 20), 6, 5
SHARED = {"solver": "adam", "batch_size": 200}


def grid_jclf(precision: str | None = None) -> Call:
    data, sweep = jclf.load("mnist"), jclf.sweep
    # l2 is scikit-learn's default alpha of 1e-4 on each of 300 batches.
    base = jclf.MLP(solver="adam", batch_size=200, learning_rate=0.003, epochs=EPOCHS, l2=0.03, scale="none")
    networks = jclf.grid(base, hidden=SIZES, activation=["logistic", "arctan"], precision=precision)
    options: dict = {"seeds": SEEDS, "score_train": False, "progress": False}  # the peer scores only the test rows
    return lambda: sweep(data, networks, **options).error_table()["logistic"].to_numpy()


def _sklearn_error(data: tuple, size: int, activation: str, seed: int) -> float:
    from sklearn.neural_network import MLPClassifier

    warnings.simplefilter("ignore")
    network = MLPClassifier((size,), activation, learning_rate_init=0.003, max_iter=EPOCHS, random_state=seed, **SHARED)
    return 1 - network.fit(*data[:2]).score(*data[2:])


def grid_sklearn() -> Call:
    from sklearn.utils.parallel import Parallel, delayed

    data = mnist_floats()
    jobs = [(data, size, f, seed) for f in ("logistic", "tanh") for size in SIZES for seed in range(SEEDS)]
    return lambda: np.reshape(Parallel(2)(delayed(_sklearn_error)(*job) for job in jobs), (2, -1, SEEDS))[0].mean(1)


def errors_agree(ours: np.ndarray, theirs: np.ndarray) -> tuple[bool, str]:
    gap = np.abs(ours - theirs).max()
    return gap <= 0.01, f"errors within {gap:.4f}"


def single(module: str, **settings: str) -> Call:
    x, y, test_x, test_y = mnist_floats()
    same = {"scale": "none"} if module.startswith("jclf") else {}
    network = import_module(module).MLPClassifier(
        learning_rate_init=0.001, max_iter=10, random_state=0, **SHARED, **same, **settings
    )
    warnings.simplefilter("ignore")
    return lambda: np.array([1 - network.fit(x, y).score(test_x, test_y)])


def _quasi_newton(epochs: int) -> "jclf.MLP":
    return jclf.MLP(10, solver="lbfgs", epochs=epochs, l2=0, init_range=0.5, scale="none")


def quasi_newton_jclf() -> Call:
    data, fit = jclf.load("mnist"), jclf.fit

    target = quasi_newton_nnet()().answer  # the loss that nnet reaches in ten iterations

    def call() -> Timed:
        began = time.perf_counter()
        losses = fit(data, _quasi_newton(epochs[-1])).loss_curve.train_loss.to_numpy()
        seconds = time.perf_counter() - began
        # The first call runs long, to find how many epochs that loss takes. Later ones stop there.
        epochs.append(int(np.append(np.flatnonzero(losses <= target), len(losses) - 1)[0]) + 1)
        return Timed(seconds, losses[-1])

    epochs = [60]
    return call


def quasi_newton_nnet() -> Call:
    if (
        not shutil.which("Rscript")
        or subprocess.run(["Rscript", "-e", "library(nnet)"], capture_output=True).returncode
    ):
        raise FileNotFoundError("R with nnet is not installed")
    data, folder = jclf.load("mnist"), tempfile.TemporaryDirectory()
    start = jclf.core.layers.as_layers(jclf.fit(data, _quasi_newton(1)).flax()[1])
    weights = [np.vstack([bias, kernel]).T.ravel() for kernel, bias in start]
    np.concatenate(weights).astype(float).tofile(Path(folder.name, "weights"))
    np.column_stack([data.x, data.y]).astype(np.uint8).tofile(Path(folder.name, "rows"))
    script = """
        library(nnet)
        rows <- matrix(as.integer(readBin("rows", "raw", 785 * 60000)), ncol=785, byrow=TRUE)
        x <- rows[, 1:784] / 255; y <- class.ind(rows[, 785]); w <- readBin("weights", "double", 7960)
        fit <- function(n) nnet(x, y, size=10, Wts=w, softmax=TRUE, maxit=n, MaxNWts=8000, trace=FALSE)
        setup <- system.time(fit(0))[[3]]
        cat(system.time(net <- fit(10))[[3]] - setup, net$value / 60000)"""

    def call() -> Timed:
        done = subprocess.run(
            ["Rscript", "-"], input=script, text=True, capture_output=True, check=True, cwd=folder.name
        )
        return Timed(*map(float, done.stdout.split()))

    return call


def losses_agree(ours: float, theirs: float) -> tuple[bool, str]:
    return abs(ours - theirs) <= 1e-4 * theirs, f"loss {ours:.6f} against {theirs:.6f}"


def _faces() -> tuple["jclf.Dataset", list]:
    paper = jclf.MLP(
        solver="gd", learning_rate=0.001, l2=0, reduction="sum", init_range=0.5, scale="none", patience=None
    )
    networks = jclf.grid(paper, hidden=range(1, 7), activation=["logistic", "arctan"])
    return jclf.load("faces:pose").replace(groups=None), networks


def faces_jclf() -> Call:
    (data, networks), steps = _faces(), 10_000
    networks = [jclf.grid(network, epochs=steps)[0] for network in networks]

    def call() -> Timed:
        began = time.perf_counter()
        results = jclf.sweep(data, networks, cv=[(np.arange(436), np.arange(436, 624))], progress=False)
        return Timed((time.perf_counter() - began) / steps, results.loss_curves(networks[-1]).train_loss[0])

    return call


def faces_plain() -> Call:
    """`core.backprop` on each network's own weights, all twelve in one compiled loop."""
    import jax

    from jclf.core import Batch, backprop, losses
    from jclf.core.activations import ACTIVATIONS
    from jclf.core.layers import initial_layers

    data, networks = _faces()
    batch = jax.device_put(Batch(data.x[:436] / np.float32(255), data.y[:436], np.ones(436, np.float32)))
    functions, no_penalty = [ACTIVATIONS[network.activation] for network in networks], jax.numpy.zeros(())
    start = [initial_layers(jax.random.key(0), (3840, n.hidden, 4), 0.5) for n in networks]

    @jax.jit
    def descend(weights: list, batch: Batch, steps: int) -> list:
        def step(_: int, weights: list) -> list:
            slopes = [backprop.gradient(w, f, batch, no_penalty) for w, f in zip(weights, functions, strict=True)]
            return jax.tree.map(lambda w, slope: w - 0.001 * slope, weights, slopes)

        return jax.lax.fori_loop(0, steps, step, weights)

    def call() -> Timed:
        began = time.perf_counter()
        jax.block_until_ready(descend(start, batch, 300))
        seconds = (time.perf_counter() - began) / 300
        _, sums = backprop.forward(descend(start, batch, 9)[-1], functions[-1], batch.x)
        return Timed(seconds, float(losses.cross_entropy(sums[-1], batch.y).mean()))

    return call


WORKS = {
    "grid": Work(
        "72 MNIST networks",
        {"jclf": grid_jclf, FLOAT32: partial(grid_jclf, "float32"), "scikit-learn": grid_sklearn},
        lambda ours, theirs: errors_agree(ours[2:], theirs[2:]),  # from 10 units; smaller ones vary by seed
        target=12,
        first_call_target=7,
        flops=4 * 784 * 2 * sum(SIZES) * 60_000 * EPOCHS * SEEDS,
    ),
    "single": Work(
        "One 100-unit MLPClassifier on MNIST",
        {
            "jclf": partial(single, "jclf.estimators"),
            FLOAT32: partial(single, "jclf.estimators", precision="float32"),
            "scikit-learn": partial(single, "sklearn.neural_network"),
        },
        errors_agree,
        target=2.5,
        flops=4 * 784 * 100 * 60_000 * 10,
    ),
    "quasi-newton": Work(
        "Quasi-Newton on MNIST, to the same loss",
        {"jclf": quasi_newton_jclf, "R nnet": quasi_newton_nnet},
        lambda ours, theirs: (ours <= theirs, f"loss {ours:.3f} against {theirs:.3f}"),
        target=50,
    ),
    "faces": Work(
        "One step of 12 face networks", {"jclf": faces_jclf, "plain JAX loop": faces_plain}, losses_agree, target=5
    ),
}
