"""The commands and their options. Nothing heavy is imported until a command runs."""

import atexit
import gc
import re
import shlex
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from jclf.cli.process import clean_exits, start_jax, use_weights_in
from jclf.errors import InputError
from jclf.version import __version__

app = typer.Typer(
    help="Which small classifier fits your data, and how good is it really?",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def option(help: str, metavar: str | None = None, **more: Any) -> Any:
    return typer.Option(help=help, metavar=metavar, show_default=False, **more)


YOUNG_OBJECTS = 2_000_000
Text = str | None
Columns = list[str] | None
Decimal = Annotated[Text, option("The decimal mark, for a file in which 1,234 could be either.", "MARK")]
Header = Annotated[bool | None, option("Whether the first row names the columns, where that is in doubt.")]
Encoding = Annotated[Text, option("That of a text file which is not UTF-8, UTF-16 or Windows-1252.", "NAME")]
Sheet = Annotated[Text, option("The sheet of a workbook.", "NAME")]
Weights = Annotated[Path | None, option("A folder with the pretrained weights, in place of a download.", "DIR")]
Saved = Annotated[Path, typer.Argument(help="A sweep's output folder, or a model file.", metavar="DIR")]
NewRows = Annotated[str, typer.Argument(help="A table, an image, or a folder of images.", metavar="DATA")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object instead of tables.")]


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"jclf {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", help="Print the version.", callback=_print_version)] = False,
) -> None:
    pass


@app.command()
def sweep(
    data: Annotated[
        str,
        typer.Argument(
            help="A table, a folder with a subfolder of images per class, or one of digits, mnist, "
            "faces:subject, faces:sunglasses, faces:pose, faces:expression, waste, metals, tfds:NAME.",
            metavar="DATA",
        ),
    ],
    target: Annotated[Text, option("The column to predict. Default: the last.", "COLUMN")] = None,
    groups: Annotated[Text, option("The column of subjects; no split separates a subject.", "COLUMN")] = None,
    test: Annotated[Text, option("Rows for the final score. They play no part in the choice.", "FILE")] = None,
    model: Annotated[
        Text, option("Any of logistic,knn,mlp,annealed,conv,perceptron,blend. Default: those that suit.", "LIST")
    ] = None,
    features: Annotated[Text, option("For images: any of pixels,pretrained. Default: by size.", "LIST")] = None,
    weights: Weights = None,
    hidden: Annotated[Text, option("Hidden sizes, such as 3,6,10; 10x5 is two layers.", "LIST")] = None,
    activation: Annotated[Text, option("Any of logistic,arctan,gaussian,threshold,tanh,relu.", "LIST")] = None,
    solver: Annotated[Text, option("The mlp models' solver: gd, sgd, adam or lbfgs.", "NAME")] = None,
    learning_rate: Annotated[float | None, option("The mlp models' step size.", "X")] = None,
    epochs: Annotated[int | None, option("The mlp models' most passes over the rows.", "N")] = None,
    l2: Annotated[float | None, option("The mlp models' penalty. Raise it if they overfit.", "X")] = None,
    no_packing: Annotated[bool, typer.Option("--no-packing", help="Train each mlp model by itself, slowly.")] = False,
    k: Annotated[Text, option("Numbers of neighbours, such as 1..30 or 1,5,9.", "LIST")] = None,
    seeds: Annotated[int | None, option("Seeds per network. Default: 3, or fewer for larger data.", "N")] = None,
    folds: Annotated[int | None, option("Folds. Default: 5, or the test set if there is one.", "N")] = None,
    metric: Annotated[
        Text, option("error (default), balanced_error, log_loss, roc_auc, average_precision.", "NAME")
    ] = None,
    positive: Annotated[Text, option("The class to detect. Default: the rarer, or 1 against 0.", "CLASS")] = None,
    recall: Annotated[float | None, option("Choose a threshold that finds this share of that class.", "X")] = None,
    coverage: Annotated[float | None, option("Give sets of classes that hold the true one this often.", "X")] = None,
    save: Annotated[Text, option("Keep 'simplest', a kind or a named model in place of the winner.", "MODEL")] = None,
    figures: Annotated[Text, option("Also write the report's figures as pdf, svg or png.", "FORMAT")] = None,
    rivals: Annotated[
        bool, typer.Option("--rivals", help="Compare with scikit-learn's forest and boosted trees.")
    ] = False,
    class_weight: Annotated[Text, option("'balanced', 'none', or weights such as yes=5,no=1.", "WEIGHTS")] = None,
    out: Annotated[Path | None, option("The output folder. Default: one under jclf-results/.", "DIR")] = None,
    as_json: AsJson = False,
    drop: Annotated[Columns, option("Leave this column out. Repeatable.", "COLUMN")] = None,
    keep: Annotated[Columns, option("Use this column although it looks like an id or text.", "COLUMN")] = None,
    categorical: Annotated[Columns, option("Read this column as categories.", "COLUMN")] = None,
    numeric: Annotated[Columns, option("Read this column as numbers, and words in it as blanks.", "COLUMN")] = None,
    decimal: Decimal = None,
    header: Header = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    no_guess: Annotated[
        Columns, option("Turn off copies, near_copies, sequence, subjects or made_up. Repeatable.", "KIND")
    ] = None,
    independent_rows: Annotated[
        bool, typer.Option("--independent-rows", help="Turn off all those guesses, and shuffle the rows.")
    ] = False,
    hosts: Annotated[Text, option("Share the work: 'slurm', or ADDRESS:PORT,HOSTS,THIS_HOST.", "JOB")] = None,
) -> None:
    """Compare classifiers on your data.

    Writes report.html, runs.csv, predictions.csv and the winning model into the output folder. If it is
    interrupted, the same command resumes.

    \b
    Examples:
      jclf sweep digits
      jclf sweep penguins.csv --target species --out penguins
      jclf sweep visits.xlsx --groups patient --metric balanced_error
      jclf sweep photos --model mlp --hidden 3,6,10 --activation logistic,arctan
    """
    with clean_exits():
        from jclf.readers.load import load

        grid = {"kinds": _words(model), "activation": _words(activation), "k": _counts(k, "--k")}
        grid["features"] = _words(features)
        sizes = [size for word in _words(hidden) for size in _layers(word)]
        columns: dict = {"drop": drop, "keep": keep, "categorical": categorical, "numeric": numeric}
        columns = {name: names or () for name, names in columns.items()}
        dataset = load(
            data,
            target,
            groups=groups,
            test=test,
            decimal=decimal,
            header=header,
            sheet=sheet,
            encoding=encoding,
            no_guess=[kind for kinds in no_guess or () for kind in _words(kinds)],
            independent_rows=independent_rows,
            **columns,
        )
        start_jax(hosts)
        use_weights_in(weights)
        from jclf.cli.study import Request, run_study

        training = {"solver": solver, "learning_rate": learning_rate, "epochs": epochs, "l2": l2}
        training = {name: value for name, value in training.items() if value is not None}
        training |= {"packing": False} if no_packing else {}
        command = shlex.join(["jclf", *sys.argv[1:]])
        request = Request(
            grid | {"hidden": sizes},
            training,
            class_weight,
            seeds,
            folds,
            metric,
            positive,
            recall,
            coverage,
            save,
            rivals,
            figures,
            out,
            command,
        )
        run_study(dataset, request, as_json)


@app.command()
def predict(
    folder: Saved,
    data: NewRows,
    explain: Annotated[bool, typer.Option("--explain", help="Add each column's share of the prediction.")] = False,
    maps: Annotated[
        Path | None, option("For images, where --explain puts its maps. Default: jclf-maps.", "DIR")
    ] = None,
    decimal: Decimal = None,
    header: Header = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    weights: Weights = None,
) -> None:
    """Label new rows with a saved model.

    Prints CSV: a row per input row, with the prediction and a probability per class. Columns are matched by
    name. Warnings of drift go to standard error, and so does the error if the rows have labels.

    \b
    Example:
      jclf predict penguins new_birds.csv > labelled.csv
    """
    with clean_exits(resumes=False):
        start_jax(None)
        use_weights_in(weights)
        from jclf.cli.predict import run_prediction

        run_prediction(folder, data, explain, maps, decimal=decimal, header=header, sheet=sheet, encoding=encoding)


@app.command()
def evaluate(
    folder: Saved,
    data: NewRows,
    by: Annotated[Text, option("Also give the results for each value of this column.", "COLUMN")] = None,
    groups: Annotated[Text, option("The column of subjects. Default: that of the sweep.", "COLUMN")] = None,
    as_json: AsJson = False,
    decimal: Decimal = None,
    header: Header = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    weights: Weights = None,
) -> None:
    """Check a saved model on other rows.

    Prints its scores with their intervals, beside what the sweep expected, and the columns that have drifted
    from training. Without labels, it checks only the drift.

    \b
    Example:
      jclf evaluate penguins this_year.csv --by island
    """
    with clean_exits(resumes=False):
        start_jax(None)
        use_weights_in(weights)
        from jclf.cli.handover import run_evaluation

        reading = {"decimal": decimal, "header": header, "sheet": sheet, "encoding": encoding}
        run_evaluation(folder, data, as_json, by=by, groups=groups, **reading)


@app.command()
def export(folder: Saved, file: Annotated[Path, typer.Argument(help="The file to write.", metavar="FILE")]) -> None:
    """Write a saved model as one ONNX file, which runs without Python.

    It takes the source columns, and gives the probabilities and the predicted class. It needs the extra jclf[onnx].

    \b
    Example:
      jclf export penguins penguins.onnx
    """
    with clean_exits(resumes=False):
        start_jax(None)
        from jclf.cli.handover import run_export

        run_export(folder, file)


def _words(text: Text) -> list[str]:
    return [word.strip().lower() for word in (text or "").split(",") if word.strip()]


def _counts(text: Text, flag: str) -> list[int]:
    counts: list[int] = []
    for word in _words(text):
        match = re.fullmatch(r"(\d{1,18})(?:\.\.(\d{1,18}))?", word)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not span:
            raise InputError(f"{flag} takes whole numbers such as 1,5,9 or a rising range such as 1..30, not {word!r}.")
        if len(span) > 1_000_000:
            raise InputError(f"{flag} {word} has {len(span):,} values, far over the grid's limit. List fewer.")
        counts += span
    return counts


def _layers(word: str) -> list[Any]:
    if re.fullmatch(r"\d+(x\d+)+", word):
        return [tuple(map(int, word.split("x")))]
    return _counts(word, "--hidden")


def main() -> None:
    # Importing JAX and pandas makes a million lasting objects, and collecting among them is time lost.
    gc.set_threshold(YOUNG_OBJECTS)
    atexit.register(gc.freeze)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    app(prog_name="jclf")
