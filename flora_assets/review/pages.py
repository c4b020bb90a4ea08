"""The pages, as HTML."""

from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader
from markupsafe import Markup

from flora_assets.curation.corrections import Corrections, by_revision
from flora_assets.lake.review_tables import REVIEWS
from flora_assets.lake.store import Lake
from flora_assets.lake.table import Row
from flora_assets.lake.tables import COMPLETIONS
from flora_assets.notices import REVIEW_PORT, model_notices
from flora_assets.review import sample
from flora_assets.review.episode import EpisodeReview
from flora_assets.review.episode_list import PAGE, QUEUES, EpisodeList, Filters
from flora_assets.review.index import EpisodeIndex
from flora_assets.review.media import CHUNK_FRAMES, Media
from flora_assets.review.overview import overview

STATIC = Path(__file__).parent / "static"


def _format_duration(seconds: float) -> str:
    if seconds >= 3600:
        return f"{seconds / 3600:,.1f} h"
    return f"{seconds / 60:.1f} min" if seconds >= 120 else f"{seconds:.3g} s"


_TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).parent / "templates"),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {
    "duration": _format_duration,
    "count": "{:,}".format,
    "percent": "{:.0%}".format,
    "money": lambda amount: "no price" if amount is None else f"{amount:,.2f}",
}


def render(template: str, **values: Any) -> str:
    """Render a template with these values."""
    return _TEMPLATES.get_template(f"{template}.jinja").render(values)


class Pages:
    """Renders the review pages of one lake."""

    def __init__(self, lake: Lake) -> None:
        self._lake, self.index, self.media = lake, EpisodeIndex(lake), Media(lake)

    def episodes(self, filters: Filters) -> str:
        """Render the episode list."""
        index, corrections = self.index.current(), self._corrections()
        listing, drawn = EpisodeList(index, corrections), sample.drawn(index, corrections)
        if filters.queue == "sample":
            total, rows = len(drawn), drawn[(filters.page - 1) * PAGE :][:PAGE]
        else:
            total, rows = listing.page(filters)
        self.media.expect([row["episode_id"] for row in rows])
        models = self._lake.collect(self._lake.scan(COMPLETIONS).select("model").unique())["model"]
        return render(
            "episodes",
            filters=filters,
            rows=rows,
            total=total,
            last_page=max(1, -(-total // PAGE)),
            queues=QUEUES,
            sizes=listing.queue_sizes() | {"sample": len(drawn)},
            choices=listing.choices(),
            accuracy=sample.accuracy(drawn),
            notices=model_notices(models),
        )

    def episode(self, episode_id: str, filters: Filters) -> str:
        """Render one episode's page."""
        episode = EpisodeReview.load(self._lake, episode_id)
        self.media.forget((episode_id, episode.recording.revision))
        checks = "SELECT check_name FROM faults WHERE episode_id = $id ORDER BY 1"
        return render(
            "episode",
            episode=episode,
            filters=filters,
            failed_checks=self.index.current().rows(checks, id=episode_id),
            data=episode.footage() | {"chunk_frames": CHUNK_FRAMES, "labels": episode.labels()},
            notices=episode.notices(),
        )

    def following(self, episode_id: str, segment_id: str, filters: Filters) -> Row | None:
        """Return the URL parameters of the next episode or sampled action to review."""
        index, corrections = self.index.current(), self._corrections()
        if filters.queue != "sample":
            following = EpisodeList(index, corrections).after(filters, episode_id)
            return {"id": following} if following else None
        drawn = sample.drawn(index, corrections)
        ids = [row["segment_id"] for row in drawn]
        for row in drawn[ids.index(segment_id) + 1 if segment_id in ids else 0 :]:
            if not row["verdict"]:
                return {"id": row["episode_id"], "action": row["segment_id"]}
        return None

    def overview(self, by: str | None = None, *, standalone: bool = False) -> str:
        """Render the overview.

        With `standalone`, styles are inlined so that it needs no other file.
        """
        stylesheets = (STATIC / name for name in ("base.css", "overview.css"))
        style = Markup("".join(path.read_text() for path in stylesheets)) if standalone else None
        accuracy = sample.accuracy(sample.drawn(self.index.current(), self._corrections()))
        page_url = f"http://127.0.0.1:{REVIEW_PORT}" if standalone else ""
        values = overview(self._lake, by)
        return render("overview", **values, accuracy=accuracy, style=style, page_url=page_url)

    def _corrections(self) -> dict[str, Corrections]:
        return by_revision(self._lake.read(REVIEWS))
