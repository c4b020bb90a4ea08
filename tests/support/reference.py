"""Rewrites the generated end of the reference pages from the code: `make docs`."""

import json
from collections import defaultdict
from pathlib import Path
from typing import get_args

from flora_assets.catalog.tables import all_tables
from flora_assets.catalog.views import query_descriptions, view_descriptions
from flora_assets.config.recipe import Recipe
from flora_assets.config.schema import Model, Models
from flora_assets.config.section import Section
from flora_assets.labels.registry import LABELS
from flora_assets.labels.settings import settings_type
from flora_assets.quality.catalog import all_checks

DOCS = Path(__file__).parents[2] / "docs"
MARK = "<!-- `make docs` writes the rest of this page from the code. -->\n"


def _table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _default(field):
    if field.is_required():
        return "required"
    return (
        ""
        if field.default_factory or field.default in (None, "", ())
        else f"`{json.dumps(field.default)}`"
    )


def _keys(title, schema):
    rows, sections = [], []
    for key, field in (Model if schema is Models else schema).model_fields.items():
        inner = next(iter(get_args(field.annotation)), field.annotation)
        if isinstance(inner, type) and issubclass(inner, Section):
            sections.append(
                _keys(f"`[{key}]`" if inner is field.annotation else f"`[[{key}]]`", inner)
            )
        else:
            rows.append([f"`{key}`", _default(field), " ".join((field.description or "").split())])
    return f"\n### {title}\n\n" + _table(["Key", "Default", "Meaning"], rows) + "".join(sections)


def _tables():
    views = [[f"`{name}`", text] for name, text in view_descriptions().items()]
    queries = [[f"`{name}`", text] for name, text in query_descriptions().items()]
    page = "\n## Views\n\n" + _table(["View", "A row is"], views)
    page += "\n## Named queries\n\n" + _table(["`flora sql NAME`", "Shows"], queries)
    page += "\n## Stored tables\n"
    for table in all_tables():
        columns = [
            [f"`{name}`", str(dtype.base_type()), text]
            for name, (dtype, text) in table.columns.items()
        ]
        page += f"\n### {table.name}\n\n{table.description}\n\n"
        page += _table(["Column", "Type", "Meaning"], columns)
    return page


def _labels():
    checks = defaultdict(list)
    for check in all_checks():
        checks[check.asset].append(f"`{check.name}`")
    rows = [
        [
            f"`{name}`",
            label.__doc__.partition("\n")[0],
            label.role or "none",
            ", ".join(label.reads),
            f"`{label.table.name}`",
            ", ".join(checks[label.table.name]),
        ]
        for name, label in LABELS.items()
    ]
    return "\n## Labels\n\n" + _table(
        ["Label", "What it does", "Model", "Reads", "View", "Checks"], rows
    )


def pages():
    generated = {
        "settings.md": "\n## Every key\n" + _keys("Top level", settings_type()),
        "tables.md": _labels() + _tables(),
        "curation.md": "\n## Every key\n" + _keys("A recipe", Recipe),
    }
    return {
        DOCS / name: (DOCS / name).read_text().partition(MARK)[0] + MARK + text
        for name, text in generated.items()
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
