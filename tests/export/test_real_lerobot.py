"""Training sets, read by LeRobot itself. `make test-lerobot` runs these."""

import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from flora_assets import Flora
from tests.sources.test_containers import encode
from tests.support.painted import (
    read_mark,
    write_lerobot_v2,
)
from tests.support.robots import number_rows
from tests.support.trainset import CAPTIONS, RECIPES

# Prints each drawn row's action, and its frame at the size of a mark's cells.
LOAD = """
import json, sys
from lerobot.datasets.lerobot_dataset import LeRobotDataset
options = {"delta_timestamps": {"action": [0, 0.1]}, "video_backend": "pyav"}
dataset = LeRobotDataset("local/rig-train", root=sys.argv[1], **options)
rows = [dataset[index] for index in range(0, len(dataset), 7)]
camera = "observation.images.cam_left_wrist"
seen = [[r["task"], r["action"][0].tolist(), r[camera][0, 9::19, 8::16].tolist()] for r in rows]
print(json.dumps(seen))
"""
WEIGH = """
import json, sys
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from lerobot.rewards import RABCWeights
dataset, flags = LeRobotDataset("local/set", root=sys.argv[1]), json.loads(sys.argv[2])
names = flags["score_name"], flags["signal_name"]
weights = RABCWeights(dataset, *names, int(flags["chunk_size"]), float(flags["kappa"]))
print(json.dumps(weights.compute_batch_weights({"index": list(range(len(dataset)))})[0].tolist()))
"""
TRAIN = """
    -m lerobot.scripts.lerobot_train --policy.type=act --policy.push_to_hub=false --steps=3
    --policy.device=cpu --policy.pretrained_backbone_weights=null --batch_size=2 --log_freq=1
    --num_workers=0 --save_checkpoint=false --dataset.repo_id=local/rig-train --trackio.enable=false
"""
WEIGHTING_FLAG = r"--(?:sample_weighting\.\w+|policy\.(?:chunk_size|n_action_steps))=\S+"
pytestmark = pytest.mark.skipif("LEROBOT_PYTHON" not in os.environ, reason="`make test-lerobot`")


def run_lerobot(*arguments, packages=""):
    env = os.environ | {"HF_HOME": str(Path("hf").absolute()), "PYTHONPATH": packages}
    command = [os.environ["LEROBOT_PYTHON"], *map(str, arguments)]
    run = subprocess.run(command, env=env, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr[-3000:]
    return run


@pytest.mark.parametrize("layout", ["v3", "v2"])
@pytest.mark.parametrize("manifest", RECIPES)
def test_the_real_lerobot_pairs_each_row_with_its_frame(exported, manifest, layout):
    """openpi reads v2 through an older LeRobot."""
    packages = os.environ["LEROBOT_V2_PACKAGES"] if layout == "v2" else ""
    root = exported(manifest, layout)[0].path / "rig-train"
    rows = json.loads(run_lerobot("-c", LOAD, root, packages=packages).stdout.splitlines()[-1])
    assert len(rows) > 40
    for task, action, cells in rows:
        assert read_mark(encode((255 * np.array(cells)).astype(np.uint8), "PNG")) == (*action, 1)
        assert task in (CAPTIONS if manifest == "clips" else [f"Task {action[0]:g}"])


def test_the_real_lerobot_trains_on_it(exported):
    root = exported("whole")[0].path / "rig-train"
    assert len(re.findall(WEIGHTING_FLAG, (root / "README.md").read_text())) == 6
    log = run_lerobot(*TRAIN.split(), f"--dataset.root={root}").stderr
    assert np.isfinite(np.float64(re.findall(r" loss:(\S+)", log))).tolist() == [True] * 3


def test_the_real_lerobots_weights_rank_the_three_qualities():
    flora = Flora()
    flora.scan(number_rows(write_lerobot_v2("data", [600])))
    qualities = [(0, 15, 3), (15, 30, 2), (30, 45, 1), (45, 60, 3)]
    rows = [{"start_s": a, "end_s": b, "quality": quality} for a, b, quality in qualities]
    rows += [{"start_s": 0, "end_s": 60, "caption": "Pick up the cup."}, {"score": 5}]
    lines = (json.dumps({"episode_id": "data/0"} | row) for row in rows)
    Path("labels.jsonl").write_text("\n".join(lines))
    flora.import_labels("labels.jsonl")
    *_, note = flora.export("lerobot", out="set").notes
    flags = dict(
        each.rpartition("--")[2].partition(".")[2].split("=")
        for each in re.findall(WEIGHTING_FLAG, note)
    )
    weights = np.array(json.loads(run_lerobot("-c", WEIGH, "set", json.dumps(flags)).stdout))
    normal, suboptimal, failure, end = (weights / weights.max()).reshape(4, -1)
    assert (normal[:100].tolist(), end.tolist()) == ([1] * 100, [1] * 150)
    assert suboptimal[:100] == pytest.approx(0.5, abs=0.15)
    assert not failure[:100].any()
