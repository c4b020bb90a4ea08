import ast
import re
import tomllib
from pathlib import Path

import pytest

from flora_assets.catalog.opening import create_lake
from flora_assets.catalog.views import connect
from flora_assets.config.recipe import Recipe
from flora_assets.curation.conditions import conditions
from flora_assets.labels.settings import load_settings
from tests.support.painted import write_episode
from tests.support.reference import DOCS, pages

pytestmark = pytest.mark.whole_run

PAGES = [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]


def examples(pattern):
    return [text for page in PAGES for text in re.findall(pattern, page.read_text(), re.DOTALL)]


def test_the_reference_pages_match_the_code():
    for path, text in pages().items():
        assert path.read_text() == text, "run `make docs`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", t).replace(" ", "-") for t in titles], path


def test_the_settings_shown_are_valid():
    shown = examples(r"```toml\n# flora.toml\n(.*?)```")
    shipped = [path.read_text() for path in DOCS.parent.glob("k8s/**/*.toml")]
    assert shown
    assert shipped
    for text in shown + shipped:
        Path("flora.toml").write_text(text)
        load_settings()


def test_the_recipe_shown_is_valid():
    (text,) = examples(r"```toml\n# a recipe\n(.*?)```")
    recipe = Recipe.model_validate(tomllib.loads(text))
    assert conditions(connect(create_lake("lake")), recipe.name, recipe.where)


def test_the_queries_shown_run():
    views, shown = connect(create_lake("lake")), examples(r"```sql\n(.*?)```")
    assert shown
    for sql in shown:
        views.execute(sql)


@pytest.mark.slow
def test_the_python_examples_run(server):
    for number in range(2):
        write_episode("kitchen", number, 3)
    blocks = re.findall(r"```python\n(.*?)```", (DOCS / "python-api.md").read_text(), re.DOTALL)
    assert len(blocks) >= 5
    exec("\n".join(blocks), {"URL": server.url})


def test_the_extensions_shown_are_the_tested_ones():
    shown = examples(r"```python\n# (flora_example/\S+)\n(.*?)```")
    assert len(shown) == 4
    for name, code in shown:
        assert (DOCS.parent / "tests" / "plugin" / name).read_text() == code


def test_public_methods_say_what_they_do():
    """A method may rely on the docstring of the one that it overrides. ruff checks the rest."""
    methods = [
        (path.name, owner.name, method)
        for path in (DOCS.parent / "flora_assets").rglob("*.py")
        for owner in ast.parse(path.read_text()).body
        if isinstance(owner, ast.ClassDef) and not owner.name.startswith("_")
        for method in owner.body
        if isinstance(method, ast.FunctionDef | ast.AsyncFunctionDef) and method.name[0] != "_"
    ]
    documented = {method.name for *_, method in methods if ast.get_docstring(method)}
    assert [(file, owner, m.name) for file, owner, m in methods if m.name not in documented] == []
