"""Only the sweep engine: the 72 MNIST networks against scikit-learn, and the faces against the plain loop."""

import pandas as pd

from experiments.benchmarks.networks import WORKS
from experiments.benchmarks.running import compare, describe_run, show

if __name__ == "__main__":
    works = {name: WORKS[name] for name in ("grid", "faces")}
    show(pd.DataFrame(compare(works, repeats=2, peak_gflops=describe_run()["peak_gflops"])))
