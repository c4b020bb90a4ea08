"""Which episodes the scan holds back from the models.

The checks `main_camera` and `arm_moves` hold the same episodes out of manifests. Here they are
judged directly, since checks run only after labeling.
"""

from collections.abc import Iterator

import polars as pl

from flora_assets.config.checks import CheckSettings
from flora_assets.core.identity import digest
from flora_assets.labels.registry import LABELS
from flora_assets.lake.quality_tables import ACCEPTANCES
from flora_assets.lake.store import Lake, latest
from flora_assets.lake.table import Row
from flora_assets.lake.tables import COMPLETIONS


def scan_faults(motion: Row, limits: CheckSettings) -> Iterator[tuple[str, str]]:
    """Yield the check and the reason of each fault that holds an episode, given its motion."""
    if limits.label_held or not motion.get("cameras"):
        return
    main = motion["cameras"][0]
    faults = [
        ("main_camera", "its main camera is black", main["black_share"] > limits.max_black_share),
        (
            "main_camera",
            "its main camera is frozen",
            main["frozen_share"] > limits.max_frozen_share,
        ),
        (
            "main_camera",
            "its main camera stops early",
            (motion.get("lost_end_share") or 0) > limits.max_frozen_share,
        ),
        (
            "arm_moves",
            "the arm never moves",
            motion["measured_from"] == "signals" and motion["active_start_s"] is None,
        ),
    ]
    for check, reason, is_there in faults:
        if is_there and check not in (*limits.warn, *limits.skip):
            yield check, reason


def held_episodes(lake: Lake, batch_id: str, limits: CheckSettings) -> dict[str, str]:
    """Return why each of a batch's episodes is held, leaving out faults that were accepted."""
    done = lake.collect(
        latest(lake.scan(COMPLETIONS).filter(batch_id=batch_id, step="motion"), "step")
    )
    if done.is_empty():
        return {}
    version = done["label_version"][0]
    rows = lake.scan(LABELS["motion"].table).filter(batch_id=batch_id, label_version=version)
    rows = rows.select("episode_id", "cameras", "lost_end_share", "measured_from", "active_start_s")
    faults = [
        (row["episode_id"], *fault)
        for row in lake.collect(rows).to_dicts()
        for fault in scan_faults(row, limits)
    ]
    if not faults:
        return {}
    subjects = [digest(versions, length=16) for versions in ([], [version])]
    accepted = lake.read(ACCEPTANCES, pl.col("subject").is_in(subjects), batch_id=batch_id)
    released = set(accepted["episode_id", "check_name"].rows())
    return {id_: reason for id_, check, reason in faults if (id_, check) not in released}
