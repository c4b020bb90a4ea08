"""Which recordings a user means by the dataset or the episode that they ask to forget."""

import polars as pl

from flora_assets.catalog.copies import same_footage
from flora_assets.catalog.names import Names
from flora_assets.errors import UsageError
from flora_assets.lake.store import MAIN, Lake, latest
from flora_assets.lake.tables import ARRIVALS, EPISODES

SHOWN_DIGITS = 8
"""Of the revision in `<id>@<revision>`, which names one of the videos that an id has had."""


def places(lake: Lake) -> pl.LazyFrame:
    """Return each id that each recording has had, its `revision`, and whether it `is_there` now."""
    arrivals = lake.scan(ARRIVALS).drop("tracks", "signals", "metadata")
    # A trial's arrivals count only for the keys that the lake itself has never had.
    last, own = latest(arrivals, "ref", "recording_id"), arrivals.filter(ref=MAIN)
    in_trials = last.join(own, ["dataset_id", "key"], "anti").join(own, "recording_id", "anti")
    now = pl.concat([last.filter(ref=MAIN), in_trials]).filter(removed=False).unique("recording_id")
    keys = ["recording_id", "key"]
    return Names.load(lake).joined(
        arrivals.sort("written_at")
        .unique(keys, keep="last", maintain_order=True)
        .join(now.select(*keys, is_there=True), keys, "left")
        .join(lake.scan(EPISODES).select(keys[0], "revision", "duration_s"), keys[0], "left")
        .with_columns(pl.col("is_there").fill_null(False))
        .sort("is_there", "written_at")
    )


def chosen_recordings(lake: Lake, history: pl.DataFrame, target: str) -> set[str]:
    """Return the recordings that an episode's id, or `id@revision`, stands for.

    `history` is the dataset's `places`. The video's earlier ids and encodings are among them, but
    not a copy that is still in the source.
    """
    is_id = target in history["episode_id"]
    episode_id, _, digits = (target, "", "") if is_id else target.rpartition("@")
    own = history.filter(episode_id=episode_id)
    if not is_id:
        own = own.filter(pl.col("revision").str.starts_with(digits))
        if not digits or own["revision"].n_unique() != 1:
            what = "video" if episode_id in history["episode_id"] else "episode"
            raise UsageError(f"The lake has no {what} {target}, or has forgotten it.")
    footage = set[str]().union(*same_footage(lake, set(own["revision"].drop_nulls())).values())
    same = history.filter(pl.col("revision").is_in(footage))
    elsewhere = same.remove(episode_id=episode_id)
    if elsewhere.height and own["revision"].drop_nulls().n_unique() > 1:
        lines = "".join(f"\n  {line}" for line in describe_videos(history, own))
        raise UsageError(
            f"{episode_id} has been the id of different episodes. Name the one to forget:{lines}"
        )
    copies = elsewhere.filter("is_there")
    chosen = set(own["recording_id"]) - set(copies["recording_id"])
    if copies.height and not own["is_there"].any() and (is_id or not chosen):
        raise UsageError(f"{target} is now {copies['episode_id'][0]}: forget that id.")
    return chosen if copies.height else chosen | set(same["recording_id"])


def describe_videos(history: pl.DataFrame, own: pl.DataFrame) -> list[str]:
    """Return a line for each video in these rows of one id, by which a user can tell them apart."""
    lines, videos = [], own.drop_nulls("revision")
    for row in videos.unique("revision", keep="last", maintain_order=True).to_dicts():
        name = f"{row['episode_id']}@{row['revision'][:SHOWN_DIGITS]}"
        when = "its video now" if row["is_there"] else "an earlier video"
        others = set(history.filter(revision=row["revision"])["episode_id"]) - {row["episode_id"]}
        ids = f", also seen as {', '.join(sorted(others))}" if others else ""
        lines.append(
            f"{name} is {when}, of {row['duration_s']:.1f} s{ids}: {row['task'] or 'no task'}"
        )
    return lines
