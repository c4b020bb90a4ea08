"""Which videos each episode id has had. A move or a renumbering gives a video another id."""

import polars as pl

from flora_assets.errors import UsageError
from flora_assets.lake.store import Lake, latest
from flora_assets.lake.table import Row
from flora_assets.lake.tables import ARRIVALS, EPISODES

_IDS = ["episode_id", "batch_id"]
_SHOWN_DIGITS = 8


def video_history(lake: Lake) -> pl.LazyFrame:
    """Return each video that was read, with the id, batch and task that it had then.

    `is_last` marks each id's last one, and `is_present` those of them that are still in a source.
    """
    columns = *_IDS, "task", "removed", "sequence", "written_at"
    lakes = lake, *map(lake.trial, lake.trials())
    arrivals = pl.concat(each.scan(ARRIVALS).select(columns) for each in lakes)
    last = latest(lake.scan(ARRIVALS).select(columns), "episode_id").select(
        *_IDS, is_last=True, is_present=~pl.col("removed")
    )
    return (
        lake.scan(EPISODES)
        .select(*_IDS, "revision", "duration_s")
        .drop_nulls("revision")
        .join(latest(arrivals, *_IDS).select(*_IDS, "task", "written_at"), _IDS, "left")
        .join(last, _IDS, "left")
        .with_columns(pl.col("is_last", "is_present").fill_null(False))
    )


def videos_of(history: pl.DataFrame, episode_id: str) -> list[Row]:
    """Return the different videos that an id has had, oldest first."""
    others = history.remove(episode_id=episode_id).group_by("revision")
    other_ids = others.agg(other_ids=pl.col("episode_id").unique().sort())
    own = history.filter(episode_id=episode_id).join(other_ids, "revision", "left")
    return (
        own.sort("is_last", "written_at")
        .unique("revision", keep="last", maintain_order=True)
        .select(
            "revision",
            "task",
            "duration_s",
            "is_last",
            "is_present",
            "other_ids",
            name=pl.format("{}@{}", "episode_id", pl.col("revision").str.head(_SHOWN_DIGITS)),
        )
        .to_dicts()
    )


def under_earlier_ids(history: pl.DataFrame, episode_id: str) -> pl.DataFrame:
    """Return the rows in which other ids had this id's videos, and have them no longer."""
    own, others = history.filter(episode_id=episode_id), history.remove(episode_id=episode_id)
    present = others.filter("is_present")
    # An earlier video of the id that is another episode now keeps the rest of its past.
    own = own.filter(pl.col("is_last") | ~pl.col("revision").is_in(set(present["revision"])))
    return others.join(own, "revision", "semi").join(present, ["episode_id", "revision"], "anti")


def describe_video(video: Row) -> str:
    """Return a line by which a user can tell one of an id's videos from the others."""
    when = "its latest video" if video["is_last"] else "an earlier video"
    ids = f", also seen as {', '.join(video['other_ids'])}" if video["other_ids"] else ""
    task = video["task"] or "no task"
    return f"{video['name']} is {when}, of {video['duration_s']:.1f} s{ids}: {task}"


def require_one_meaning(history: pl.DataFrame, episode_id: str) -> None:
    """Raise if the id passed to another episode, or its video to another id."""
    videos = videos_of(history, episode_id)
    if len(videos) > 1 and any(video["other_ids"] for video in videos):
        lines = "".join(f"\n  {describe_video(video)}" for video in videos)
        raise UsageError(
            f"{episode_id} has been the id of different episodes. Name the one to forget:{lines}"
        )
    for video in (each for each in videos if each["is_last"] and not each["is_present"]):
        if now := _present_id(history, video):
            raise UsageError(
                f"{episode_id} is now {now}: forget that id. To remove only the old id and keep "
                f"the video, forget {video['name']}."
            )


def chosen_video(history: pl.DataFrame, episode_id: str, digits: str) -> Row:
    """Return the video that `episode_id@digits` names."""
    found = [each for each in videos_of(history, episode_id) if each["revision"].startswith(digits)]
    if not digits or len(found) != 1:
        raise UsageError(f"The lake has no video {episode_id}@{digits}, or has forgotten it.")
    (video,) = found
    if not video["is_last"] and (now := _present_id(history, video)):
        raise UsageError(f"{video['name']} is now {now}: forget that id.")
    return video


def _present_id(history: pl.DataFrame, video: Row) -> str | None:
    return min(history.filter("is_present", revision=video["revision"])["episode_id"], default=None)
