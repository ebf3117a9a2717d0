"""Write docs/reference.md from the docstrings of the public names. A test checks that it is current."""

import ast
import dataclasses
import inspect
import re
import textwrap
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import jclf
from jclf import estimators, report
from jclf.models.built_in import BuiltIn

PAGE = Path(__file__).resolve().parents[1] / "docs" / "reference.md"
SECTIONS = {
    "Data": ("load", "Dataset", "with_test_split", "Folds", "Holdout"),
    "Sweeps": ("sweep", "grid", "Results", "Headline", "read_runs", "confusion_table", "serial"),
    "Candidates": ("Logistic", "KNN", "MLP", "AnnealedMLP", "ConvNet", "Network", "Perceptron", "Committee", "Blend"),
    "Trained models": ("fit", "load_model", "Model", "Evaluation", "History"),
    "New kinds of model": ("Candidate", "Fit", "Bundled", "Outcome"),
    "Errors": ("InputError",),
}
WORKINGS = {
    "Dataset": "from_table whole_groups real units overlap guesses_off as_rows as_seen_by with_test_rows as_queries "
    "counted_rows recognised_group timelines declares_order column_guesses groups_column files pretrained left_out",
    "Results": "board with_shuffled positive",
    "Headline": "noun beside_the_blend two_questions title method",
    "Model": "answers encoded uses_pretrained parts_with_code to_bytes",
    "History": "for_record",
    "Folds": "pairs",
    "Holdout": "pairs",
}
"""Members that other parts of jclf use, and users need not."""


def page() -> str:
    parts = [
        "# Reference",
        "Written from the docstrings by `python -m experiments.reference`. For a tour, see [Python API](api.md).",
    ]
    for title, names in SECTIONS.items():
        parts.append(f"## {title}")
        parts += prose(BuiltIn) * (title == "Candidates")
        parts += (text for name in names for text in entry(f"jclf.{name}", getattr(jclf, name)))
    for title, module in (("Plots and reports", report), ("scikit-learn estimators", estimators)):
        parts.append(f"## {title}")
        parts += (
            text
            for name in sorted(own_names(module))
            for text in entry(f"{module.__name__}.{name}", getattr(module, name))
        )
    return "\n\n".join(parts) + "\n"


def own_names(module: Any) -> set[str]:
    return {name for name in module.__all__ if callable(getattr(module, name))}


def entry(name: str, thing: Any) -> Iterator[str]:
    yield f"### {name}"
    is_returned = thing in (jclf.Results, jclf.Headline, jclf.Model, jclf.Evaluation, jclf.History, jclf.InputError)
    if not (is_returned or inspect.isabstract(thing)):
        yield "```text\n" + textwrap.fill(thing.__name__ + signature(thing), 116, subsequent_indent="    ") + "\n```"
    yield from prose(thing)
    has_members = inspect.isclass(thing) and not issubclass(thing, BuiltIn) and "estimators" not in name
    if has_members and (lines := list(members(thing))):
        yield "It has:"
        yield "\n".join(lines)


def members(kind: type) -> Iterator[str]:
    hidden = WORKINGS.get(kind.__name__, "").split()
    for name, text in documented_fields(kind).items():
        if name not in hidden and not name.startswith("_"):
            yield f"- `{name}`: {' '.join(text.split())}"
    for name, member in vars(kind).items():
        if name.startswith("_") or name in hidden:
            continue
        if isinstance(member, property | cached_property):
            yield f"- `{name}`: {inline(member, f'{kind.__name__}.{name}')}"
        elif inspect.isfunction(function := getattr(member, "__func__", member)):
            yield f"- `{name}{signature(function)}`: {inline(function, f'{kind.__name__}.{name}')}"


def documented_fields(kind: type) -> dict[str, str]:
    """Python forgets the string under a field, so it is read from the source."""
    if not (dataclasses.is_dataclass(kind) or hasattr(kind, "_fields")):
        return {}
    body: Any = ast.parse(inspect.getsource(kind)).body[0].body  # type: ignore[attr-defined]
    pairs = ((a, b) for a, b in pairwise(body) if isinstance(a, ast.AnnAssign) and isinstance(b, ast.Expr))
    return {ast.unparse(field.target): ast.literal_eval(text.value) for field, text in pairs}


def signature(thing: Any) -> str:
    """Without the annotations."""
    parameters = inspect.signature(thing).parameters.values()
    wanted = (own for own in parameters if own.name not in ("self", "cls", "picked_from", "optimizer_settings"))
    return str(inspect.Signature([own.replace(annotation=own.empty) for own in wanted]))


def prose(thing: Any, name: str = "") -> list[str]:
    """Its docstring as paragraphs of Markdown."""
    text = inspect.cleandoc(thing.__doc__ or "")
    if not text or text.startswith(f"{getattr(thing, '__name__', '')}("):
        raise ValueError(f"{name or thing.__name__} has no docstring.")
    paragraphs = []
    for paragraph in text.split("\n\n"):
        heading, _, rest = paragraph.partition("\n")
        if heading in ("Args:", "Attributes:"):
            items = (" ".join(item.split()).partition(": ") for item in re.split(r"\n(?=\S)", textwrap.dedent(rest)))
            paragraphs.append("\n".join(f"- `{name}`: {meaning}" for name, _, meaning in items))
        elif not heading.startswith(("Example:", ">>>")):
            paragraphs.append(" ".join(paragraph.split()))
    return paragraphs


def inline(thing: Any, name: str) -> str:
    """For an item of a list."""
    return "".join(
        f"\n{textwrap.indent(own, '  ')}" if own[0] == "-" else f" {own}" for own in prose(thing, name)
    ).strip()


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
