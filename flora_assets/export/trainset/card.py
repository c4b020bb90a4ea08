"""The dataset cards of a training set."""

import re
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from flora_assets.catalog.views import connect
from flora_assets.export.job import ExportJob
from flora_assets.export.rewards import DESCRIPTIONS
from flora_assets.lake.table import Row

_REVIEWERS = """
    SELECT label, reviewer, count(DISTINCT revision) AS episodes FROM reviews
    WHERE NOT is_undone AND label IS NOT NULL AND revision IN (SELECT unnest(?))
    GROUP BY ALL ORDER BY ALL
"""


def write_cards(job: ExportJob, mixture: list[Row], shares: dict[str, float], out: Path) -> None:
    """Write a README.md for the whole set, and one in each dataset."""
    assert job.manifest is not None
    revisions = job.clips["revision"].unique().to_list()
    values = {
        "job": job,
        "manifest": job.manifest,
        "models": job.models.to_dicts(),
        "reviewers": connect(job.labels).sql(_REVIEWERS, params=[revisions]).pl().to_dicts(),
        "shares": list(shares.items())[:50],
        "rewards": DESCRIPTIONS,
    }
    template = _TEMPLATES.get_template("card.jinja")
    (out / "README.md").write_text(template.render(values, datasets=mixture, own=None), "utf-8")
    for row in mixture:
        card = template.render(values, datasets=[row], own=row)
        (out / row["path"] / "README.md").write_text(card, "utf-8")


def _as_text(value: object) -> str:
    """Names and cells come from users and models, and must not act as Markdown."""
    text = " ".join(str("unknown" if value is None else value).split())
    return re.sub(r"([\\`*\[\]<>|&~])", r"\\\1", text)


_TEMPLATES = Environment(
    loader=PackageLoader(__package__, ""),
    undefined=StrictUndefined,
    finalize=_as_text,
    trim_blocks=True,
    keep_trailing_newline=True,
)
