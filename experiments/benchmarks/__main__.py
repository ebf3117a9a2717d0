"""`python -m experiments.benchmarks`"""

from pathlib import Path
from typing import Annotated

import pandas as pd
import typer

from experiments.benchmarks import command, explaining, logistic, neighbours, networks, own_modules, small, untuned
from experiments.benchmarks.running import compare, describe_run, grow, show

GROUPS = (networks, untuned, own_modules, neighbours, logistic, command, explaining, small)
WORKS = {name: work for group in GROUPS for name, work in group.WORKS.items()}


def replace_records(path: Path, new: pd.DataFrame) -> None:
    """The page states one machine for a file, so only that machine may replace some of its works."""
    old = pd.read_csv(path) if path.exists() else new.iloc[:0]
    if set(zip(old.hardware, old.versions, strict=True)) != {(new.hardware[0], new.versions[0])}:
        raise typer.BadParameter(f"{path} is not a run of this hardware and these versions. Run everything.")
    places = {work: place for place, work in enumerate(pd.concat([old.work, new.work]).unique())}
    merged = pd.concat([old[~old.work.isin(new.work)], new])
    save(path, merged.sort_values("work", key=lambda works: works.map(places), kind="stable"))


def save(path: Path, records: pd.DataFrame) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    records.to_csv(path, index=False, float_format="%.5g")


def main(
    only: Annotated[list[str] | None, typer.Argument(help=f"Just print these: {', '.join(WORKS)}.")] = None,
    out: Annotated[Path, typer.Option(help="Where a full run is written.")] = Path("results/benchmarks"),
    repeats: Annotated[int, typer.Option(help="Calls after the first.")] = 3,
    replace: Annotated[bool, typer.Option(help="Put the named benchmarks in place of their records.")] = False,
    tables_only: Annotated[bool, typer.Option(help="Remake the table and the plot from the records.")] = False,
) -> None:
    """Time jclf beside its peers. Records are kept for each JAX version, and the table shows them all."""
    if unknown := set(only or ()) - WORKS.keys():
        raise typer.BadParameter(f"there is no benchmark {unknown.pop()!r}")
    if not tables_only:
        run = describe_run()
        records = pd.DataFrame(compare({name: WORKS[name] for name in only or WORKS}, repeats, run["peak_gflops"]))
        path = out / f"jax-{run['jax']}.csv"
        if not only:
            save(path, pd.concat([records, pd.DataFrame(grow())]).assign(**run))
        elif replace:
            replace_records(path, records.assign(**run))
        show(records)
    if replace or not only:
        from experiments.benchmarks.page import write_page

        write_page(out)


if __name__ == "__main__":
    typer.run(main)
