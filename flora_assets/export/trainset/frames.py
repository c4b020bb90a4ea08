"""Which of an episode's frames a training set may have."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from flora_assets.config.recipe import Recipe
from flora_assets.export.subtasks import frames_of
from flora_assets.export.trainset.rows import trained_on
from flora_assets.lake.table import Row
from flora_assets.signals import gaps
from flora_assets.signals.gaps import Gap
from flora_assets.sources.rows import StoredRows
from flora_assets.video.clock import Clock
from flora_assets.video.recording import Recording

_SHORTEST_S = 1


@dataclass(frozen=True)
class Horizon:
    """The frames that a clip brings along. They stop short of a mistake that is in no clip."""

    actions: int
    """How many actions a trainer takes from each frame on."""
    left_out: list[int]
    """The frames of mistakes that are in no clip."""

    @classmethod
    def of(cls, actions: int, clock: Clock, clips: list[Row], mistakes: list[Row]) -> Self:
        """Return one episode's horizon. Clips and mistakes have a `start_s` and an `end_s`."""
        bad, taken = (
            {frame for span in spans for frame in range(*frames_of(span, clock))}
            for spans in (mistakes, clips)
        )
        return cls(actions, sorted(bad - taken))

    def end_after(self, clip: range) -> int:
        """Return the first frame that a clip does not bring."""
        return min([clip.stop + self.actions - 1, *(n for n in self.left_out if n >= clip.stop)])


def usable_frames(recording: Recording, stored: StoredRows, scan: Row) -> list[range]:
    """Return the runs of frames in which nothing is missing or faulty, but for brief remnants."""
    clock = recording.clock
    rows = min(map(len, [clock.times, *stored.columns.values()]))
    found = [
        *(Gap(**gap) for gap in scan.get("gaps") or ()),
        # An episode may have been scanned by a release that did not look for these.
        *gaps.missing_values(trained_on(stored), clock),
        *gaps.lost_time(gaps.recorded_times(stored.times_s, clock), clock),
        Gap(gaps.edges_of(clock)[rows], np.inf),
    ]
    shortest = min(_SHORTEST_S * clock.fps, rows / 2)
    return [each for each in gaps.stretches(found, clock) if len(each) >= shortest]


def wanted_frames(
    recording: Recording, scan: Row, recipe: Recipe, retries: Sequence[Gap] = ()
) -> list[range]:
    """Return the runs of frames that are left without a recipe's pauses, takeovers and retries."""
    pauses = scan.get("pauses") if "pauses" in recipe.cut_idle else None
    takeovers = [Gap(**each) for each in scan.get("takeovers") or ()]
    cuts = [*(Gap(**each) for each in pauses or ()), *_around(takeovers, recipe), *retries]
    return gaps.stretches(cuts, recording.clock)


def overlap(one: range, other: range) -> range:
    """Return the frames that both have."""
    return range(max(one.start, other.start), min(one.stop, other.stop))


def _around(takeovers: list[Gap], recipe: Recipe) -> Iterator[Gap]:
    """Yield what the policy did before each takeover, or all that it did. Never a correction."""
    ends_s = [0.0, *(each.end_s for each in takeovers)]
    lead_up_s = np.inf if recipe.only_takeovers else recipe.before_takeover_s
    for takeover, earliest_s in zip(takeovers if lead_up_s else (), ends_s, strict=False):
        start_s = max(earliest_s, takeover.start_s - lead_up_s)
        yield replace(takeover, start_s=start_s, end_s=takeover.start_s)
    if recipe.only_takeovers:
        yield Gap(ends_s[-1], np.inf)
