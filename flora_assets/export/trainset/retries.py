"""Finding the steps that took so much longer than usual that they probably hold a failed try."""

from collections import defaultdict
from collections.abc import Mapping

import polars as pl

from flora_assets.lake.table import Row
from flora_assets.signals.gaps import Gap

_MIN_CLIPS = 8
_TIMES_USUAL, _DEVIATIONS = 1.5, 3.5
_MAD_TO_DEVIATION = 1.4826


def find_retries(clips: pl.DataFrame, scans: Mapping[str, Row]) -> dict[str, list[Gap]]:
    """Return, by episode, the clips that are far slower than others of their task and caption."""
    spans = clips.select("episode_id", "start_s", "end_s").rows()
    work = [_working_s(start_s, end_s, scans.get(id_, {})) for id_, start_s, end_s in spans]
    own, step = pl.col("work_s"), ["task", "caption"]
    usual = own.median().over(step)
    spread = _MAD_TO_DEVIATION * (own - own.median()).abs().median().over(step)
    slow = clips.with_columns(work_s=pl.Series(work, dtype=pl.Float64)).filter(
        pl.col("caption").is_not_null(),
        pl.len().over(step) >= _MIN_CLIPS,
        # In a step that is mostly a wait, a tremor would double the time of work.
        usual > (pl.col("end_s") - pl.col("start_s")).median().over(step) / 2,
        own > _TIMES_USUAL * usual,
        own > usual + _DEVIATIONS * spread,
    )
    found = defaultdict(list)
    for id_, start_s, end_s in slow.select("episode_id", "start_s", "end_s").rows():
        found[id_].append(Gap(start_s, end_s))
    return dict(found)


def _working_s(start_s: float, end_s: float, scan: Row) -> float:
    """Return a clip's length without its idle time."""
    start_s = max(start_s, scan.get("active_start_s") or 0)
    end_s = min(end_s, scan.get("active_end_s") or end_s)
    pauses = scan.get("pauses") or ()
    paused_s = sum(max(0, min(end_s, p["end_s"]) - max(start_s, p["start_s"])) for p in pauses)
    return max(0, end_s - start_s - float(paused_s))
