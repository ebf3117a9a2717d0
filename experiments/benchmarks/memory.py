"""Does memory stay bounded over many shapes, and near its estimate for a large L-BFGS grid?"""

import resource
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import typer

import jclf
from experiments.benchmarks.harness import Call, measure
from experiments.benchmarks.page import write_page


def many_shapes() -> Call:
    """No two tables are alike, and over half are too wide to share a padded shape."""
    warnings.simplefilter("ignore")
    rng, models = np.random.default_rng(0), [jclf.MLP(5, solver="adam", epochs=2), jclf.Logistic(epochs=3), jclf.KNN()]

    def call() -> None:
        for number in range(300):
            x = rng.normal(size=(rng.integers(60, 3_000), 2 + number))
            jclf.fit(jclf.Dataset(x, rng.integers(2 + number % 5, size=len(x))), models[number % 3]).predict(x[:50])

    return call


def faces_grid() -> Call:
    """The call returns what the process held before the grid, and the estimate for the bundles that run at once."""
    from jclf.training.devices import cores
    from jclf.training.examples import Shape

    data = jclf.load("faces:pose")
    shape = Shape.of(data)
    networks: list = jclf.grid(jclf.MLP, hidden=[2**power for power in range(8)], solver="lbfgs", epochs=30)
    estimates = sorted(jclf.MLP.working_bytes(bundle, shape) for bundle in jclf.MLP.bundles(networks, shape))
    jclf.sweep(data, networks[0], cv=jclf.Holdout(), progress=False)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)

    def call() -> tuple[float, float]:
        jclf.sweep(data, networks, cv=jclf.Holdout(), progress=False)
        return before, sum(estimates[-cores() :]) / 1e6

    return call


def main(out: Path = Path("results/benchmarks")) -> None:
    measured = measure({"shapes": many_shapes, "faces": faces_grid}, repeats=0)
    shapes, faces = measured["shapes"], measured["faces"]
    assert shapes is not None
    assert faces is not None
    before, estimate = faces.answer
    rows = [
        ("Fitting 300 different shapes in one process", shapes.peak_mb, 1_500),
        (
            f"Added by the faces:pose L-BFGS grid, estimated at {estimate:.0f} MB",
            faces.peak_mb - before,
            1.5 * estimate,
        ),
    ]
    table = pd.DataFrame(rows, columns=["work", "MB", "target, MB"]).set_index("work").round().astype(int)
    table.to_csv(out / "memory.csv")
    print(table.to_string())
    write_page(out)


if __name__ == "__main__":
    typer.run(main)
