"""Made-up robot signals whose grips are known."""

from itertools import pairwise

import numpy as np
import polars as pl

from flora_assets.signals.columns import Column
from tests.support.painted import edit_info, write_lerobot_v2

FPS = 10


def curve(*points, seconds=10, fps=FPS):
    """Hold each value from its time on, taking 0.3 s to get there. `points` are (time, value)."""
    times = [time + offset for time, _ in points[1:] for offset in (-0.15, 0.15)]
    values = [value for (_, before), (_, after) in pairwise(points) for value in (before, after)]
    moments = np.arange(round(seconds * fps)) / fps
    return (
        np.interp(moments, times, values) if times else np.full(len(moments), float(points[0][1]))
    )


def arm(joints, seed=0, active=(0, 10), seconds=10, fps=FPS):
    """Joints that swing smoothly between the two `active` times, with a sensor's noise."""
    random = np.random.default_rng(seed)
    time = np.clip(np.arange(round(seconds * fps)) / fps, *active)[:, None]
    swing = np.sin(time * random.uniform(0.6, 1.4, joints) + random.uniform(0, 6, joints))
    return swing + random.normal(0, 0.001, swing.shape)


def column(*parts, names=()):
    return Column.of(np.column_stack(parts), names)


def write_robot(root, episodes, names, task=None):
    """A LeRobot set of painted videos. Each episode is an array of states."""
    root = write_lerobot_v2(root, [len(states) for states in episodes], FPS)
    feature = {"dtype": "float32", "names": names}
    edit_info(root, lambda info: info["features"].update({"observation.state": feature}))
    if task:
        lines = (f'{{"task_index": {n}, "task": "{task}"}}\n' for n in range(len(episodes)))
        (root / "meta/tasks.jsonl").write_text("".join(lines))
    for index, states in enumerate(episodes):
        write_states(root, index, states)
    return root


def write_states(root, index, states):
    rows = pl.DataFrame({"observation.state": states.tolist()})
    rows = rows.with_columns(episode_index=index, task_index=index)
    rows.write_parquet(root / f"data/chunk-000/episode_{index:06d}.parquet")


def number_rows(root):
    """Give each row of a LeRobot set the action [episode, frame], and the state twice that."""
    feature = {"dtype": "float32", "shape": [2], "names": ["episode", "frame"]}
    features = {"action": feature, "observation.state": feature}
    edit_info(root, lambda info: info["features"].update(features))
    numbers = pl.col("episode_index"), pl.int_range(pl.len()).over("episode_index")
    action = pl.concat_list(numbers).cast(pl.List(pl.Float32))
    for path in root.glob("data/*/*.parquet"):
        rows = pl.read_parquet(path).with_columns(action=action)
        rows.with_columns((pl.col("action") * 2).alias("observation.state")).write_parquet(path)
    return root
