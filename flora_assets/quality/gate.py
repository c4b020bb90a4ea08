"""Which episodes the scan holds back from the models.

The checks `main_camera` and `arm_moves` hold the same episodes out of manifests. Here they are
judged directly, since checks run only after labeling.
"""

from collections.abc import Iterator

from flora_assets.catalog.batch import Batch
from flora_assets.config.checks import CheckSettings
from flora_assets.core.identity import digest
from flora_assets.labels.registry import LABELS
from flora_assets.lake.quality_tables import ACCEPTANCES
from flora_assets.lake.table import Row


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


def held_episodes(batch: Batch, limits: CheckSettings) -> dict[str, str]:
    """Return why each of a batch's episodes is held, leaving out faults that were accepted."""
    faults = [
        (row, *fault)
        for group in batch.groups()
        if "motion" in group.done
        for row in group.rows(LABELS["motion"].table, [group.done["motion"]]).to_dicts()
        for fault in scan_faults(row, limits)
    ]
    if not faults:
        return {}
    accepted = batch.lake.read(ACCEPTANCES, batch_id=batch.batch_id)
    released = set(accepted["recording_id", "check_name", "subject"].rows())

    def is_accepted(row: Row, check: str) -> bool:
        subjects = (digest(versions, length=16) for versions in ([], [row["label_version"]]))
        return any((row["recording_id"], check, subject) in released for subject in subjects)

    return {row["episode_id"]: why for row, check, why in faults if not is_accepted(row, check)}
