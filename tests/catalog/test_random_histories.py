"""Random histories of one dataset, checked after each step against a plain model of the result."""

import shutil
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from flora_assets import Flora
from flora_assets.catalog.opening import open_lake
from flora_assets.errors import UsageError
from flora_assets.review.edits import save
from flora_assets.review.episode import EpisodeReview
from flora_assets.review.messages import Edit
from tests.support.leftovers import files_with
from tests.support.painted import write_video

MODELS, PLACES = st.sampled_from("ab"), st.integers(0, 59)
SHOWN = """
    SELECT episode_id, task, model, reviewed_score, metadata ->> 'operator', caption, revision
    FROM outcomes LEFT JOIN (SELECT episode_id, caption FROM captions) USING (episode_id)
"""
CLIPS = "SELECT episode_id, caption FROM clips WHERE passed_checks NOT NULL"


@dataclass
class Video:
    """What the lake should say of a video, wherever it is."""

    number: int
    is_known: bool = False
    is_forgotten: bool = False
    model: str | None = None
    review: int | None = None
    operator: str | None = None
    caption: str | None = None

    @property
    def task(self):
        return f"Lift crate {self.number:03d}."


class Histories(RuleBasedStateMachine):
    def __init__(self, server):
        super().__init__()
        shutil.rmtree("flora-lake", ignore_errors=True)
        self.flora, self.server, self.name = Flora(), server, "data"
        self.source, self.numbers, self.forgotten = [], count(), []
        self.paid, self.last_import, self.revisions = Counter(), None, {}

    @property
    def known(self):
        return {key: video for key, video in enumerate(self.source) if video.is_known}

    def pick(self, place):
        return list(self.known.items())[place % len(self.known)]

    def write_source(self):
        """Episodes are numbered in order, as in LeRobot."""
        shutil.rmtree("data", ignore_errors=True)
        Path("data").mkdir()
        for key, video in enumerate(self.source):
            if not (stock := Path(f"stock/{video.number}.mp4")).exists():
                write_video(stock, video.number, 10)
            shutil.copy(stock, f"data/{key}.mp4")
            Path(f"data/{key}.txt").write_text(video.task)

    def run(self, model=None, keys=None, **options):
        """With no model, it scans."""
        live = {k: video for k, video in enumerate(self.source) if not video.is_forgotten}
        keys = keys and [list(live)[place % len(live)] for place in keys]
        if model:
            options |= {"server": self.server.url, "model": model, "only": "outcome"}
        assert (self.flora.label if model else self.flora.scan)("data", episodes=keys, **options).ok
        self.paid.update((call.episode, model) for call in self.server.take_calls())
        return [live[key] for key in keys or live]

    def label(self, model, keys=None):
        for video in self.run(model, keys):
            video.is_known, video.model = True, model or video.model

    @initialize()
    def start(self):
        self.source = [Video(next(self.numbers)) for _ in range(4)]
        self.write_source()
        self.label("a")

    @rule(
        deleted=st.none() | PLACES,
        added=st.none() | PLACES,
        shuffler=st.none() | st.randoms(use_true_random=True),
        model=st.none() | MODELS,
        pilot=st.none() | st.lists(PLACES, min_size=1, max_size=2),
    )
    def change_the_source_and_run(self, deleted, added, shuffler, model, pilot):
        if deleted is not None and len(self.known) > 2:
            del self.source[deleted % len(self.source)]
        if added is not None:
            self.source.insert(added % (len(self.source) + 1), Video(next(self.numbers)))
        if shuffler:
            shuffler.shuffle(self.source)
        self.write_source()
        self.label(model, pilot)

    @rule(model=MODELS, place=PLACES, undo=st.booleans())
    def promote_a_trial(self, model, place, undo):
        (video,) = self.run(model, [place], trial=(trial := f"t{next(self.numbers)}"))
        self.shows_what_the_model_says()
        result = self.flora.lake_use(trial)
        assert bool(result.undo) >= (video.model not in (None, model))
        if undo and video.model not in (None, model):
            self.flora.lake_use(result.undo)
        else:
            video.is_known, video.model = True, model

    @rule(places=st.lists(PLACES, min_size=1, max_size=4), is_label=st.booleans())
    def import_a_file(self, places, is_label):
        lines = ["episode_id,start_s,end_s,caption" if is_label else "episode_id,operator"]
        for key, video in dict(map(self.pick, places)).items():
            text = f"Wave flag {next(self.numbers)}."
            setattr(video, "caption" if is_label else "operator", text)
            lines.append(f"{key},0,0.5,{text}" if is_label else f"{key},{text}")
        Path("known.csv").write_text("\n".join(lines))
        self.last_import = self.flora.import_labels if is_label else self.flora.import_metadata
        assert self.last_import("known.csv").ok

    @precondition(lambda self: self.last_import)
    @rule()
    def import_the_last_file_again(self):
        with suppress(UsageError):  # None of its ids may be left.
            self.last_import("known.csv")

    @rule(place=PLACES, score=st.integers(1, 4))
    def review(self, place, score):
        key, video = self.pick(place)
        episode = EpisodeReview.load(open_lake("flora-lake"), f"{self.name}/{key}")
        save(episode, Edit(state=episode.state, change="outcome", score=score), "tester")
        video.review = score

    @rule()
    def rename(self):
        self.flora.lake_rename(self.name, new := f"set {next(self.numbers)}")
        self.name = new

    @precondition(lambda self: len(self.known) > 2)
    @rule(place=PLACES)
    def forget(self, place):
        key, video = self.pick(place)
        self.flora.lake_forget(f"{self.name}/{key}@{self.revisions[key][:8]}", yes=True)
        video.is_known, video.is_forgotten = False, True
        self.forgotten += filter(None, (video.task, video.operator, video.caption))

    @invariant()
    def shows_what_the_model_says(self):
        views = self.flora.connect()
        rows = views.sql(SHOWN).fetchall()
        self.revisions = {int(row[0].partition("/")[2]): row[-1] for row in rows}
        expected = {f"{self.name}/{key}": video for key, video in self.known.items()}
        assert sorted(row[:-1] for row in rows) == [
            (id_, v.task, v.model, v.review, v.operator, v.caption)
            for id_, v in sorted(expected.items())
        ]
        captioned = sorted((id_, v.caption) for id_, v in expected.items() if v.caption)
        assert sorted(views.sql(CLIPS).fetchall()) == captioned
        assert set(self.paid.values()) == {1}
        assert not self.forgotten or files_with(*self.forgotten) == []


def test_every_result_stays_with_its_video(server):
    Path("flora.toml").write_text("[batches]\nmax_episodes = 3")
    once = settings(max_examples=4, stateful_step_count=14, phases=[Phase.generate])
    run_state_machine_as_test(lambda: Histories(server), settings=once)
