"""`python -m experiments.benchmarks`"""

from pathlib import Path
from typing import Annotated

import pandas as pd
import typer

from experiments.benchmarks import command, explaining, logistic, neighbours, networks, own_modules, small, untuned
from experiments.benchmarks.running import compare, describe_run, grow, show

GROUPS = (networks, untuned, own_modules, neighbours, logistic, command, explaining, small)
WORKS = {name: work for group in GROUPS for name, work in group.WORKS.items()}


def main(
    only: Annotated[list[str] | None, typer.Argument(help=f"Just print these: {', '.join(WORKS)}.")] = None,
    out: Annotated[Path, typer.Option(help="Where a full run is written.")] = Path("results/benchmarks"),
    repeats: Annotated[int, typer.Option(help="Calls after the first.")] = 3,
    tables_only: Annotated[bool, typer.Option(help="Remake the table and the plot from the records.")] = False,
) -> None:
    """Time jclf beside its peers. Records are kept for each JAX version, and the table shows them all."""
    if unknown := set(only or ()) - WORKS.keys():
        raise typer.BadParameter(f"there is no benchmark {unknown.pop()!r}")
    if not tables_only:
        run = describe_run()
        records = pd.DataFrame(compare({name: WORKS[name] for name in only or WORKS}, repeats, run["peak_gflops"]))
        if not only:
            out.mkdir(parents=True, exist_ok=True)
            everything = pd.concat([records, pd.DataFrame(grow())]).assign(**run)
            everything.to_csv(out / f"jax-{run['jax']}.csv", index=False, float_format="%.5g")
        show(records)
    if not only:
        from experiments.benchmarks.page import write_page

        write_page(out)


if __name__ == "__main__":
    typer.run(main)
