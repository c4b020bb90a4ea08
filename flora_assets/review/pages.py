"""The pages, as HTML."""

import sys
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader
from markupsafe import Markup

from flora_assets.catalog.completions import completions
from flora_assets.config.examples import steps_of
from flora_assets.core.notices import model_notices
from flora_assets.curation.corrections import Corrections, by_revision
from flora_assets.curation.similar import encoder_of, similar_episodes
from flora_assets.evaluation.diff import diff
from flora_assets.lake.review_tables import REVIEWS, SECOND_OPINION
from flora_assets.lake.store import Lake
from flora_assets.lake.table import Row
from flora_assets.review import sample
from flora_assets.review.claims import Claims
from flora_assets.review.episode import EpisodeReview
from flora_assets.review.episode_list import PAGE, QUEUES, EpisodeList, Filters, last_page
from flora_assets.review.index import EpisodeIndex
from flora_assets.review.marking import used_steps
from flora_assets.review.media import CHUNK_FRAMES, Media
from flora_assets.review.overview import agreement, overview

STATIC = Path(__file__).parent / "static"
_SIMILAR = 4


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
        self.claims = Claims(lake)

    def episodes(self, filters: Filters, reviewer: str = "", *, is_finished: bool = False) -> str:
        """Render the episode list. `is_finished` says that Next had nothing left to hand out."""
        index, corrections = self.index.current(), self._corrections()
        listing = EpisodeList(index, corrections, self._differing(filters), reviewer)
        drawn = sample.drawn(index, corrections)
        total, rows = (len(drawn), drawn) if filters.queue == "sample" else listing.page(filters)
        filters = filters.model_copy(update={"page": min(filters.page, last_page(total))})
        if filters.queue == "sample":
            rows = rows[(filters.page - 1) * PAGE :][:PAGE]
        self.media.expect([row["episode_id"] for row in rows])
        models = self._lake.collect(completions(self._lake).select("model").unique())["model"]
        return render(
            "episodes",
            reviewer=reviewer,
            filters=filters,
            rows=rows,
            total=total,
            is_finished=is_finished,
            last_page=last_page(total),
            index=index,
            claims=self.claims.of_others(reviewer),
            queues=QUEUES,
            trials=self._lake.trials(),
            sizes=listing.queue_sizes() | {"sample": len(drawn)},
            choices=listing.choices(),
            accuracy=sample.accuracy(drawn),
            blockers=sample.blockers(drawn),
            notices=model_notices(models),
        )

    def episode(self, episode_id: str, filters: Filters, reviewer: str = "") -> str:
        """Render one episode's page."""
        episode = EpisodeReview.load(self._lake, episode_id).in_queue(filters.queue, reviewer)
        self.media.forget((episode_id, revision := episode.recording.revision))
        trials = map(episode.in_trial, filter(None, (filters.against, filters.trial)))
        dataset, task = episode.batch.dataset, episode.recording.task
        steps = steps_of(dataset.source.steps, task)
        is_taught = filters.queue != SECOND_OPINION and "examples" in episode.models()
        if not steps and (filters.queue == "marking" or is_taught):
            index, corrections = self.index.current(), self._corrections()
            steps = tuple(used_steps(index, corrections, dataset.name, task))
        encoder = encoder_of(self._lake, revision)
        data = {
            "steps": steps,
            "chunk_frames": CHUNK_FRAMES,
            "labels": episode.labels(),
            "trials": list(filter(None, trials)),
            "reviewer": reviewer,
            "queue": filters.queue,
        }
        return render(
            "episode",
            reviewer=reviewer,
            episode=episode,
            filters=filters,
            other_reviewer=self.claims.claim(revision, reviewer),
            data=episode.footage() | data,
            similar=similar_episodes(self._lake, revision, encoder, _SIMILAR) if encoder else [],
            notices=episode.notices(),
        )

    def following(
        self, episode_id: str, segment_id: str, filters: Filters, reviewer: str = ""
    ) -> Row | None:
        """Hand a reviewer the next episode or sampled action, and return its URL parameters."""
        index, corrections = self.index.current(), self._corrections()
        listing = EpisodeList(index, corrections, self._differing(filters), reviewer)
        with self.claims.handing_out:
            # A second opinion is wanted even of an episode that the first reviewer still has.
            taken = set(() if filters.queue == SECOND_OPINION else self.claims.of_others(reviewer))
            # A draw must be worked through without gaps, whoever has touched its episodes.
            if filters.queue not in ("sample", "random") and not (filters.review or filters.trial):
                taken |= {
                    revision
                    for revision, each in corrections.items()
                    for row in each.standing()
                    if row["reviewer"] != reviewer and row["queue"] == filters.queue
                }
            if filters.queue == "sample":
                row = sample.after(sample.drawn(index, corrections), segment_id, taken)
            else:
                row = listing.after(filters, episode_id, taken)
            if row is None:
                return None
            self.claims.claim(row["revision"], reviewer)
        action = {"action": row["segment_id"]} if "segment_id" in row else {}
        return {"id": row["episode_id"], **action}

    def overview(self, by: str | None = None, *, page_url: str = "", reviewer: str = "") -> str:
        """Render the overview. With the server's `page_url`, it is one file that links there."""
        standalone = bool(page_url)
        stylesheets = (STATIC / name for name in ("base.css", "overview.css"))
        style = Markup("".join(path.read_text() for path in stylesheets)) if standalone else None
        index, corrections = self.index.current(wait=standalone), self._corrections()
        return render(
            "overview",
            **overview(self._lake, by),
            reviewer=reviewer,
            index=index,
            accuracy=sample.accuracy(sample.drawn(index, corrections)),
            agreement=agreement(corrections.values()),
            by=by or "",
            style=style,
            page_url=page_url,
        )

    def _differing(self, filters: Filters) -> list[str]:
        if not filters.trial:
            return []
        sides = map(self._lake.open_trial, (filters.against or None, filters.trial))
        rows = diff(next(sides), next(sides), sys.maxsize).episodes
        return list(dict.fromkeys(row["episode_id"] for row in rows))

    def _corrections(self) -> dict[str, Corrections]:
        return by_revision(self._lake.read(REVIEWS))
