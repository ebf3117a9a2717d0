import doctest
import re
from importlib import import_module
from pathlib import Path

import matplotlib
import pytest

import jclf
from experiments import reference

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_the_examples_of_a_page_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    names = {"__name__": __name__}
    for example in examples(page):
        exec(compile(example, page.name, "exec"), names)


@pytest.mark.parametrize(
    "page", [*PAGES, *sorted((ROOT / "results").glob("**/README.md"))], ids=lambda page: str(page.relative_to(ROOT))
)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


@pytest.mark.parametrize(
    "name", ["activations", "losses", "layers", "training", "logistic", "backprop", "annealing", "distances"]
)
def test_the_examples_in_the_core_run(name):
    failed, attempted = doctest.testmod(import_module(f"jclf.core.{name}"))
    assert attempted > failed == 0


def test_the_reference_is_current_and_has_every_public_name():
    assert reference.PAGE.read_text("utf-8") == reference.page(), "Run python -m experiments.reference"
    assert {name for names in reference.SECTIONS.values() for name in names} == reference.own_names(jclf)
