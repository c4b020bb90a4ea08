"""Sources in four formats whose rows are numbered, and recipes for training sets of them."""

from pathlib import Path

import h5py
import numpy as np
from tfrecord import TFRecordWriter

from tests.sources.test_containers import encode, frames
from tests.support.painted import (
    CAMERAS,
    write_lerobot_v2,
    write_lerobot_v3,
)
from tests.support.robots import number_rows

ACTIONS = [(0.5, 3), (3, 4), (4.5, 5.5)]
CAPTIONS = ["Pick up the cup.", "Wipe the | *table*.", "Pick up the lid."]
RECIPES = {
    "clips": "validation = 0\ntargets = { wipe = 0.6 }\nmax_repeats = 9",
    "whole": 'unit = "episodes"\nbalance = ["dataset"]\nsplit_by = "dataset"\nhold_out = "steps"',
}


def numbered(episode, count):
    return np.column_stack([np.full(count, episode), np.arange(count)]).astype(np.float32)


def write_sources():
    number_rows(write_lerobot_v3("packed", [60, 61, 62], cameras=CAMERAS, a_file=(3, 2, 1)))
    number_rows(write_lerobot_v2("loose", [63, 64], cameras=CAMERAS))
    with h5py.File("arms.h5", "w") as root:
        root.attrs.update(task="Task 1", fps=10)
        root["observations/images/top"] = frames(1, 65)
        root["action"], root["observations/qpos"] = numbered(1, 65), 2 * numbered(1, 65)
        root["observations/qvel"] = np.ones((65, 2))
    Path("steps").mkdir()
    writer = TFRecordWriter("steps/cups-train.tfrecord-00000-of-00001")
    columns = {"action/cup": numbered(2, 66)[:, 0], "action/frame": numbered(2, 66)[:, 1]}
    columns["observation/state"] = 2 * numbered(2, 66)
    record = {f"steps/{name}": (each.ravel().tolist(), "float") for name, each in columns.items()}
    record["steps/observation/image"] = [encode(each) for each in frames(2, 66)], "byte"
    writer.write(record | {"steps/language_instruction": ([b"Task 2"] * 66, "byte")})
    writer.close()
    return "packed", "loose", "arms.h5", "steps"
