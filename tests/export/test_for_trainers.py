"""What trainers draw from a set: horizons, pauses, takeovers, subtasks and their configs."""

import dataclasses
import json
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
import yaml

from flora_assets import Flora
from flora_assets.config.recipe import Recipe
from flora_assets.export.subtasks import spans_of
from flora_assets.export.trainset.frames import Horizon, wanted_frames
from flora_assets.export.trainset.retries import find_retries
from flora_assets.signals.gaps import Gap
from tests.support.builders import discover, recording
from tests.support.painted import edit_info
from tests.support.recorded import ROWS, write_takes
from tests.support.scanning import scanned

pytestmark = pytest.mark.slow
CLIPS = [(0.2, 0.8, "Pick up the cup."), (1, 4, "Wipe the table.")]


def test_a_pause_is_cut_and_slow_work_is_not():
    def slow_down(episode, columns, videos):
        for name in ("action", "observation.state"):
            joints = columns[name][:, :3]
            steps = np.diff(joints, axis=0, prepend=joints[:1])
            steps[42:55] = 0.15 * episode
            joints[:] = joints[0] + steps.cumsum(axis=0)

    rows, _ = scanned(write_takes("data", slow_down, 2))
    recipe = Recipe(name="a", cut_idle="pauses")
    paused, slow = (wanted_frames(row["recording"], row, recipe) for row in rows.values())
    assert [(each.start, each.stop) for each in paused] == [
        (0, pytest.approx(42, abs=1)),
        (pytest.approx(54, abs=1), ROWS),
    ]
    assert slow == [range(ROWS)]


@pytest.mark.parametrize(
    ("keys", "kept"),
    [
        ({}, [range(ROWS)]),
        ({"before_takeover_s": 1}, [range(10), range(20, 25), range(30, ROWS)]),
        ({"only_takeovers": True}, [range(20, 25), range(30, 50)]),
    ],
)
def test_a_recipe_keeps_corrections_and_leaves_out_what_led_to_them(keys, kept):
    def take_over(episode, columns, videos):
        columns["intervention"] = np.isin(np.arange(ROWS), [*range(20, 25), *range(30, 50)])

    root = write_takes("data", take_over, 1)
    edit_info(root, lambda info: info["features"].update(intervention={"dtype": "bool"}))
    row = scanned(root)[0]["0"]
    assert row["takeovers"] == [{"start_s": 2, "end_s": 2.5}, {"start_s": 3, "end_s": 5}]
    assert wanted_frames(row["recording"], row, Recipe(name="a", **keys)) == kept


def test_an_arm_that_creeps_after_a_command_of_zero_has_paused():
    def creep(episode, columns, videos):
        joints = columns["observation.state"][:, :3]
        steps = np.diff(joints, axis=0, prepend=joints[:1])
        columns["action"][:, :3] = steps
        columns["action"][42:55, :3] = 0
        steps[42:55] = 0.15
        joints[:] = joints[0] + steps.cumsum(axis=0)

    (pause,) = scanned(write_takes("data", creep, 1))[0]["0"]["pauses"]
    assert pause == pytest.approx({"start_s": 4.2, "end_s": 5.5}, abs=0.11)


def test_a_step_that_takes_twice_as_long_is_a_retry_unless_it_paused_or_lengths_vary():
    reaches = [2.0, 2.1, 1.9, 2.2, 1.8, 2.0, 2.1, 4.2, 4.2]
    rows = [
        {"episode_id": str(n), "task": "a", "caption": caption, "start_s": start, "end_s": end}
        for n, reach in enumerate(reaches)
        for caption, start, end in (("reach", 0.0, reach), ("hold", reach, reach + 1 + n))
    ]
    scans = {"8": {"pauses": [{"start_s": 1, "end_s": 3}]}}
    assert find_retries(pl.DataFrame(rows), scans) == {"7": [Gap(0, 4.2)]}
    assert not find_retries(pl.DataFrame(rows[4:]), scans)


def test_a_tremor_in_a_step_of_holding_still_is_no_retry():
    clips = pl.DataFrame({"episode_id": list("01234567")}).with_columns(
        task=pl.lit("a"), caption=pl.lit("hold"), start_s=2.0, end_s=7.0
    )
    scans = {id_: {"active_end_s": 6.5 if id_ == "7" else 2.5} for id_ in clips["episode_id"]}
    assert not find_retries(clips, scans)


def test_a_brief_gap_is_no_subtask():
    times = [(0.1, 1, "a"), (1.15, 2, "b"), (3, 3.9, "c")]
    clips = [{"start_s": a, "end_s": b, "caption": text} for a, b, text in times]
    assert spans_of(clips, recording(4).clock) == [(0, 23, "a"), (23, 40, "b"), (60, 80, "c")]


def openpi_config(path):
    """Run the file with stand-ins for openpi's classes, which keep their arguments."""
    kept = dict.fromkeys(("TrainConfig", "SimpleDataConfig", "DataConfig"), SimpleNamespace)
    names = kept | {
        "dataclasses": dataclasses,
        "_CONFIGS": [],
        "_transforms": SimpleNamespace(Group=SimpleNamespace, RepackTransform=dict),
        "pi0_config": SimpleNamespace(Pi0Config=SimpleNamespace),
        "weight_loaders": SimpleNamespace(CheckpointWeightLoader=str),
    }
    exec(Path(path).read_text(), names)
    return names["_CONFIGS"]


def test_an_even_mix_is_even_among_the_starts_that_are_drawn(query):
    flora = Flora()
    flora.scan(write_takes("data", count=3, cameras=2))
    rows = [(f"data/{n}", *clip) for n in range(3) for clip in CLIPS]
    pl.DataFrame(rows, ["episode_id", "start_s", "end_s", "caption"], orient="row").write_csv(
        "a.csv"
    )
    flora.import_labels("a.csv")
    Path("even.toml").write_text(
        'name = "even"\nvalidation = 0\ntargets = { wipe = 0.5 }\nmax_repeats = 9'
    )
    Path("whole.toml").write_text('name = "whole"\nvalidation = 0\nunit = "episodes"')
    flora.mix("even.toml", "whole.toml")
    assert query("SELECT count(*) FROM takeovers") == [(0,)]

    flora.export("trainset", manifest="even", out="even", layout="v2", action_horizon=16)
    (dataset,) = yaml.safe_load(Path("even/gr00t.yaml").read_text())["data"]["datasets"]
    (root,) = (Path("even", path) for path in dataset["dataset_paths"])
    starts = Counter()
    for entry in pl.read_ndjson(root / "meta/episodes.jsonl").to_dicts():
        starts[entry["tasks"][0]] += max(0, entry["length"] - 15)
        assert entry["length"] - 15 in (6, 30)
    assert starts["Wipe the table."] / starts.total() == pytest.approx(0.5, abs=0.02)

    (config,) = openpi_config("even/openpi_config.py")
    (repack,) = config.data.base_config.repack_transforms.inputs
    features = json.loads((root / "meta/info.json").read_text())["features"]
    assert {*repack["images"].values(), repack["state"], repack["actions"]} <= set(features)
    sample = {"images": {name: np.ones((3, 4, 5), np.float32) for name in repack["images"]}}
    given = config.data.data_transforms(None).inputs[0](sample | {repack["prompt"]: "Wipe"})
    assert (given["prompt"], list(given["image_mask"].values())) == ("Wipe", [True, True, False])
    assert given["image"]["base_0_rgb"].shape == (4, 5, 3)

    flora.export("trainset", manifest="whole", out="whole", layout="v2")
    (root,) = Path("whole").glob("*-train")
    column = json.loads((root / "meta/modality.json").read_text())["annotation"]["human.sub_task"]
    texts = dict(pl.read_ndjson(root / "meta/tasks.jsonl").rows())
    indices = pl.read_parquet(root / "data/chunk-000/episode_000000.parquet")[
        column["original_key"]
    ]
    assert [texts[n] for n in indices] == [CLIPS[0][2]] * 10 + [CLIPS[1][2]] * 30 + ["Task 0"] * 20

    flora.export("lerobot", out="copy")
    assert json.loads(Path("copy/meta/info.json").read_text())["codebase_version"] == "v3.0"
    assert [episode.task for episode in discover("copy")[0].values()] == [
        "Task 0",
        "Task 1",
        "Task 2",
    ]
    language = pl.read_parquet("copy/data/*/*.parquet")["language_persistent"][0].to_list()
    assert [each["content"] for each in language] == [CLIPS[0][2], CLIPS[1][2], "Task 0"]


def test_a_horizon_stops_short_of_a_mistake_that_the_manifest_leaves_out():
    clock, slip = recording(4).clock, {"start_s": 1.5, "end_s": 2}
    pick, rest = {"start_s": 0, "end_s": 1}, {"start_s": 1, "end_s": 4}
    assert Horizon.of(50, clock, [pick], []).end_after(range(20)) == 69
    assert Horizon.of(50, clock, [pick], [slip]).end_after(range(20)) == 30
    assert Horizon.of(50, clock, [pick, rest], [slip]).end_after(range(20)) == 69


def test_a_gripper_that_one_source_cannot_read_is_still_seen_to_be_opposite():
    def flip(episode, columns, videos):
        videos[0][:] = 255 - videos[0]
        for name in ("action", "observation.state"):
            columns[name][:, 3] = 42 - columns[name][:, 3]

    write_takes("a", count=2), write_takes("b", flip, 2)
    Path("flora.toml").write_text('[[sources]]\npath = "a"\n[[sources]]\npath = "b"\ngrippers = []')
    Path("all.toml").write_text('name = "all"\nvalidation = 0\nunit = "episodes"')
    (flora := Flora()).scan()
    flora.mix("all.toml")
    flora.export("trainset", manifest="all", out="set", layout="v2")
    mixture = json.loads(Path("set/mixture.json").read_text())
    assert [each["sources"] for each in mixture] == [["a"], ["b"]]
    datasets = yaml.safe_load(Path("set/gr00t.yaml").read_text())["data"]["datasets"]
    assert [each["embodiment_tag"] for each in datasets] == ["new_embodiment", "new_embodiment_2"]


def test_only_takeovers_lists_only_those_episodes_and_a_copy_lists_its_own_numbers(query):
    def take_over(episode, columns, videos):
        columns["intervention"] = (np.arange(ROWS) > 30) & (episode == 2)

    root = write_takes("data", take_over, 3)
    edit_info(root, lambda info: info["features"].update(intervention={"dtype": "bool"}))
    next(root.glob("videos/*/*/episode_000000.mp4")).unlink()
    Path("a.toml").write_text(
        'name = "a"\nvalidation = 0\nunit = "episodes"\nonly_takeovers = true'
    )
    (flora := Flora()).scan(root)
    flora.mix("a.toml")
    assert query("SELECT episode_id FROM training_manifests") == [("data/2",)]
    flora.export("lerobot", manifest="a", out="copy")
    (number,) = json.loads(Path("copy/train.json").read_text())
    entries = pl.read_parquet("copy/meta/episodes/*/*.parquet").filter(episode_index=number)
    assert (number, entries["source_episode_id"].item()) == (1, "data/2")
