"""The lake's notes on a source's files keep nothing of a forgotten episode, in any format."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.sources.test_containers import encode, frames, write_rlds
from tests.sources.test_layouts import write_hdf5
from tests.support.leftovers import files_with
from tests.support.painted import write_episode, write_lerobot_v2


def lerobot():
    write_lerobot_v2("data", [10, 10])
    return "data", "data/1", "episode_000001"


def shared_shard():
    write_rlds()
    return "data", "data/train-00000/1", "Task 1"


def robotwin():
    Path("data/instructions").mkdir(parents=True)
    for n in range(2):
        jpegs = np.array([encode(picture) for picture in frames(n, 5)])
        write_hdf5(f"data/data/episode{n}.hdf5", {"observation/head_camera/rgb": jpegs})
        Path(f"data/instructions/episode{n}.json").write_text(json.dumps({"seen": [f"Task {n}"]}))
    return "data", "data/data/episode1", "Task 1"


def lone_folder():
    write_episode("data", 1, 1, task="Task 1", cameras=2)
    return "data/ep1", "ep1/ep1", "Task 1"


@pytest.mark.parametrize("write", [lerobot, shared_shard, robotwin, lone_folder])
def test_nothing_stays_and_nothing_comes_back(flora, write):
    source, episode_id, trace = write()
    flora("scan", source)
    assert files_with(trace)
    flora("lake", "forget", episode_id, "--yes")
    assert files_with(trace) == []
    assert "left out 1 episode" in " ".join(flora("scan", source).out.split())
    assert files_with(trace) == []
