"""GR00T's `modality.json`, which names the parts of the state and the action."""

from itertools import groupby

from flora_assets.export.trainset.rows import ACTION, STATE, Signature
from flora_assets.lake.table import Row
from flora_assets.signals.candidates import names_a_gripper
from flora_assets.signals.robot import Robot
from flora_assets.sources.rows import StoredRows


def modality_of(signature: Signature, rows: StoredRows, robot: Robot | None) -> Row:
    """Keep the source's own parts. Otherwise, split the channels at the grippers."""
    own = rows.modality
    known = {
        place.get("original_key") or f"observation.images.{key}": key
        for key, place in own.get("video", {}).items()
    }
    cameras = (name for name, _, _ in signature.cameras)
    video = {
        known.get(n) or n.removeprefix("observation.images."): {"original_key": n} for n in cameras
    }
    annotations = {
        key: place
        for key, place in own.get("annotation", {}).items()
        if (place.get("original_key") or f"annotation.{key}") in (*rows.task_columns, "task_index")
    }
    instruction = {"original_key": "task_index"}
    usual = dict.fromkeys(("human.task_description", "human.action.task_description"), instruction)
    return {
        "state": own.get("state") or _parts(STATE, rows, robot),
        "action": own.get("action") or _parts(ACTION, rows, robot),
        "video": video,
        "annotation": annotations or usual,
    }


def _parts(column: str, rows: StoredRows, robot: Robot | None) -> Row:
    if column not in rows.columns:
        return {}
    width = rows.columns[column][0].size
    is_gripper = [names_a_gripper(name) for name in rows.names.get(column) or [""] * width]
    for gripper in robot.grippers if robot else ():
        has_same_layout = rows.columns.get(gripper.column, rows.columns[column])[0].size == width
        if gripper.column in (ACTION, STATE, "actions", "observations/qpos") and has_same_layout:
            is_gripper = [was or n in gripper.channels for n, was in enumerate(is_gripper)]
    parts: Row = {}
    for kind, run in groupby(range(width), lambda n: "gripper" if is_gripper[n] else "arm"):
        channels, earlier = list(run), sum(name.startswith(kind) for name in parts)
        name = f"{kind}_{earlier + 1}" if earlier else kind
        parts[name] = {"start": channels[0], "end": channels[-1] + 1}
    return parts
