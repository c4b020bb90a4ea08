"""Training sets, read back with nothing but Polars and FFmpeg."""

import json
import re
from collections import Counter
from functools import cache
from pathlib import Path

import av
import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader

from flora_assets import Flora, FloraError
from flora_assets.errors import UsageError
from flora_assets.export.formats import WRITERS
from flora_assets.export.rewards import Rewards
from flora_assets.export.torch_data import ClipDataset
from flora_assets.export.trainset.repeats import Counted, repeats_for
from flora_assets.export.trainset.statistics import Statistics
from flora_assets.lake.store import Lake
from flora_assets.video.videofile import VideoFile
from tests.sources.test_containers import encode
from tests.support.builders import discover, marks_at, probed
from tests.support.painted import (
    Mark,
    edit_info,
    read_mark,
    write_lerobot_v2,
    write_video,
)
from tests.support.robots import arm, curve, number_rows, write_robot
from tests.support.trainset import CAPTIONS, RECIPES
from tests.support.truth import Truth


@cache
def marks_in(path, fps):
    with av.open(str(path)) as video:
        decoded = [(frame.time, frame.to_ndarray(format="rgb24")) for frame in video.decode()]
    assert [round(time * fps, 3) for time, _ in decoded] == list(range(len(decoded)))
    return [read_mark(encode(pixels)) for _, pixels in decoded]


def episodes_of(root):
    """Each episode's entry, its rows, and the marks of each of its cameras."""
    info = json.loads((root / "meta/info.json").read_text())
    rows, fps = pl.read_parquet(root / "data/*/*.parquet"), info["fps"]
    cameras = [name for name, each in info["features"].items() if each["dtype"] == "video"]
    assert set(rows.columns) == set(info["features"]) - set(cameras)
    assert rows["index"].to_list() == list(range(info["total_frames"]))
    if info["codebase_version"] == "v3.0":
        entries, tasks = map(pl.read_parquet, [root / "meta/episodes", root / "meta/tasks.parquet"])
    else:
        entries, tasks = (pl.read_ndjson(root / f"meta/{n}.jsonl") for n in ("episodes", "tasks"))
    assert entries["episode_index"].to_list() == list(range(info["total_episodes"]))
    for entry in entries.to_dicts():
        own, marks = rows.filter(episode_index=entry["episode_index"]), []
        assert own["frame_index"].to_list() == list(range(entry["length"]))
        assert own["timestamp"].to_numpy() == pytest.approx(np.arange(len(own)) / fps)
        assert set(own.join(tasks, "task_index")["task"]) == set(entry["tasks"])
        for camera in cameras:
            place = {k.rpartition("/")[2]: v for k, v in entry.items() if f"videos/{camera}/" in k}
            path = info["video_path"].format(video_key=camera, episode_chunk=0, **entry, **place)
            first = round(place.get("from_timestamp", 0) * fps)
            end = round(place["to_timestamp"] * fps) if place else None
            marks.append(marks_in(root / path, fps)[first:end])
        yield entry, own, marks


@pytest.mark.parametrize("layout", ["v3", "v2"])
@pytest.mark.parametrize("manifest", RECIPES)
def test_every_row_keeps_its_own_state_action_and_frame(exported, manifest, layout):
    result, mixture = exported(manifest, layout)
    assert sorted(row["sources"] for row in mixture) == [["arms"], ["loose", "packed"], ["steps"]]
    pieces = set()
    for row in mixture:
        for entry, rows, marks in episodes_of(result.path / row["path"]):
            action = np.array(rows["action"].to_list())
            assert np.array(rows["observation.state"].to_list()).tolist() == (2 * action).tolist()
            assert marks == [
                [Mark(*each, camera) for each in action] for camera in range(len(marks))
            ]
            pieces.add((entry["source_episode_id"], action[0, 1], len(rows), entry["tasks"][0]))
    own = sorted(piece[1:] for piece in pieces if piece[0] == "packed/2")
    clips = [(5, 25, CAPTIONS[0]), (30, 10, CAPTIONS[1]), (45, 10, CAPTIONS[2])]
    assert own == (clips if manifest == "clips" else [(0, 62, "Task 2")])
    assert len(pieces) == 7 * len(own)


@pytest.mark.parametrize("layout", ["v3", "v2"])
def test_frames_drawn_uniformly_have_the_manifests_shares_and_no_video_is_stored_twice(
    exported, layout
):
    (result, mixture), shares, stored = exported("clips", layout), Counter(), 0
    for row in mixture:
        for entry, _, _ in episodes_of(root := result.path / row["path"]):
            shares[entry["tasks"][0][:4]] += row["weight"] * entry["length"] / row["frames"]
        files = {path.stat().st_ino: path for path in root.glob("videos/**/*.mp4")}
        stored += sum(len(marks_in(path, 10)) for path in files.values())
    assert shares == pytest.approx({"Wipe": 0.6, "Pick": 0.4}, abs=0.02)
    assert stored == 45 * (5 * 3 + 2)


@given(st.lists(st.tuples(st.sampled_from("abcd"), st.integers(5, 300)), min_size=1), st.data())
def test_repeats_meet_any_moderate_shares(clips, data):
    weights = {cell: data.draw(st.floats(0.2, 4)) for cell in "abcd"}
    hours = Counter()
    for cell, length in clips:
        hours[cell] += weights[cell] * length
    repeats, _ = repeats_for([Counted(weights[c], {c: length}) for c, length in clips], hours)
    drawn = Counter()
    for (cell, length), times in zip(clips, repeats, strict=True):
        drawn[cell] += times * length
    assert min(repeats) >= 1
    for cell in hours:
        assert drawn[cell] / drawn.total() == pytest.approx(hours[cell] / hours.total(), abs=0.02)


def test_whole_episodes_are_copied_and_get_subtasks_with_no_gaps(exported):
    result, mixture = exported("whole")
    assert "Videos copied: 15; encoded again: 2." in result.notes[-1]
    assert [row["sources"] for row in mixture if row["split"] == "validation"] == [["steps"]]
    _, rows, _ = next(episodes_of(result.path / "rig-train"))
    texts = [row["content"] for row in rows["language_persistent"][-1]]
    assert texts == ["Task 0", *CAPTIONS[:2], "Task 0", CAPTIONS[2], "Task 0"]

    root = exported("whole", "v2")[0].path / "rig-train"
    entry, _, _ = next(episodes_of(root))
    assert [each["text"] for each in entry["sub_tasks"]] == texts
    assert [each["end"] for each in entry["sub_tasks"]] == [5, 30, 40, 45, 55, 63]
    modality = json.loads((root / "meta/modality.json").read_text())
    assert modality["action"] == {"arm": {"start": 0, "end": 2}}
    assert modality["video"]["cam_high"] == {"original_key": "observation.images.cam_high"}


def test_the_statistics_are_those_of_the_rows_as_written(exported):
    root = exported("clips")[0].path / "rig-train"
    action = np.array(pl.read_parquet(root / "data/*/*.parquet")["action"].to_list())
    statistics = json.loads((root / "meta/stats.json").read_text())
    for name, function in {"mean": np.mean, "std": np.std, "min": np.min, "q50": np.median}.items():
        assert statistics["action"][name] == pytest.approx(function(action, axis=0))
    assert np.shape(statistics["observation.images.cam_high"]["mean"]) == (3, 1, 1)


def test_statistics_of_many_rows_are_near_and_pass_over_nans():
    values, statistics = np.random.default_rng(0).normal(1e6, 2, (400_000, 1)), Statistics()
    values[::100] = np.nan
    for part in np.split(values, 100):
        statistics.add(part, 3)
    summary = statistics.summary()
    assert summary["std"] == pytest.approx([np.nanstd(values)])
    assert summary["q99"] == pytest.approx([np.nanquantile(values, 0.99)], abs=0.1)


def test_rewards_follow_their_formulas_and_rank_a_failure_last(exported):
    listed = episodes_of(exported("whole")[0].path / "rig-train")
    rows = {entry["source_episode_id"]: own for entry, own, _ in listed}
    clean, failed, fumbled = (rows[f"packed/{n}"] for n in range(3))
    assert [each["flora.success"][0] for each in (clean, failed, fumbled)] == [1, 0, 1]
    assert clean["flora.progress"][30] == pytest.approx(0.5)
    assert set(failed["flora.progress"]) == {0}
    assert fumbled["flora.quality"].to_list()[5:20:10] == [3, 1]
    assert fumbled["flora.reward"].sum() == pytest.approx(1 - 0.5 * 10 / 62, abs=0.02)
    reward, returns = fumbled["flora.reward"].to_numpy(), fumbled["flora.return"].to_numpy()
    assert returns[:-1] == pytest.approx(reward[:-1] + 0.95**0.1 * returns[1:], abs=1e-6)
    # The task's only other episodes fail too, and fumble too.
    assert failed["flora.advantage"].abs().max() == 0
    assert clean["flora.advantage"][0] == pytest.approx(0.95**5.9 - 0.95**6.2, abs=0.005)


def test_progress_is_counted_over_what_trimming_keeps(labeled):
    lake, span = Lake(labeled.lake), {"start_s": 1, "end_s": 3}
    query = (
        "SELECT episode_id FROM clips GROUP BY 1 HAVING min(worst_quality) = 3 AND min(score) = 5"
    )
    (episode_id,) = min(labeled.sql(query).fetchall())
    rewards = Rewards.load(lake, [episode_id], trimmed={episode_id: span})
    progress = rewards.by_frame(episode_id, np.array([1, 2, 2.9]) * 1e6)["flora.progress"]
    assert progress == pytest.approx([0, 0.5, 0.95], abs=1e-3)


def test_the_card_says_who_made_the_labels_and_keeps_text_as_text(labeled, exported):
    card = (exported("clips")[0].path / "README.md").read_text()
    assert (
        labeled.sql("SELECT manifest_id FROM mixtures WHERE manifest = 'clips'").fetchall()[0][0]
        in card
    )
    assert "| packed | captions | the model Qwen/" in card
    assert "| wipe | 60.0% |" in card


@pytest.mark.parametrize("layout", ["v3", "v2"])
def test_flora_reads_its_own_export(exported, layout):
    root = exported("clips", layout)[0].path / "rig-train"
    episodes, notes = discover(root)
    assert notes == []
    for episode, (entry, _, marks) in zip(episodes.values(), episodes_of(root), strict=True):
        assert (episode.error, episode.task) == (None, entry["tasks"][0])
        assert marks_at(probed(episode), [0, 99]) == [marks[0][0], marks[0][-1]]


def test_clip_dataset_has_actions_and_rewards_and_reads_an_episode_whole_only_once(
    labeled, monkeypatch
):
    dataset = ClipDataset(labeled.lake, "clips", frames=2, size=(128, 96), actions=4)
    (batch,) = DataLoader(dataset, len(dataset), num_workers=1)
    for video, action, state in zip(batch["video"], batch["action"], batch["state"], strict=True):
        mark = read_mark(encode(video[1].permute(1, 2, 0).numpy()))
        assert action[1, :2].tolist() == [[mark.episode, mark.frame + n] for n in range(2)]
        assert state[1].tolist() == [2 * mark.episode, 2 * mark.frame]
    item = batch["episode_id"].index("packed/1") + 1
    assert batch["action_is_pad"][item, 1].tolist() == [False, False, False, True]
    assert batch["success"][item].tolist() == [0, 0]

    indexed, index_packets = [], VideoFile._index_packets
    monkeypatch.setattr(
        VideoFile, "_index_packets", lambda *a: indexed.append(index_packets(*a)) or indexed[-1]
    )
    assert (dataset[item]["video"] == batch["video"][item]).all()
    assert list(map(len, indexed)) == [6]


@pytest.mark.slow
def test_outcomes_alone_can_be_mixed_and_trimmed_and_a_changed_source_stops_it(
    server, flora, label, query
):
    root = number_rows(write_lerobot_v2("data", [40, 41, 42]))
    path = root / "data/chunk-000/episode_000000.parquet"
    moving = pl.concat_list(0.0, pl.int_range(40).clip(10, 30)).cast(pl.List(pl.Float32))
    rows = pl.read_parquet(path).with_columns(moving.alias("observation.state"), action=moving)
    rows.write_parquet(path)
    server.truths = {1: Truth(4, score=1)}
    label("data", "--only", "outcome")
    assert "validation split of successes is empty" in flora("mix", "successes").err
    listed = "SELECT episode_id, score, worst_quality FROM training_manifests ORDER BY 1"
    assert query(listed) == [("data/0", 5, None), ("data/2", 5, None)]
    assert query("FROM clips") == []

    export = "export", "trainset", "--manifest", "successes", "--trim-idle", "--out"
    flora(*export, "out")
    entry, rows, marks = next(episodes_of(Path("out/rig-train").absolute()))
    assert (marks[0][0].frame, marks[0][-1].frame) == pytest.approx((10, 30), abs=2)
    assert (entry["tasks"], rows["flora.quality"].is_nan().all()) == (["Task 0"], True)
    assert rows["flora.reward"].to_list()[-2:] == [0, 1]
    assert rows["flora.return"].is_between(0.8, 1).all()
    assert rows["flora.advantage"].is_nan().all(), "its task has no other episode"

    # The same episodes with another score are another manifest.
    server.truths[0] = Truth(4, score=4)
    label("data", "--only", "outcome", "--model", "other")
    second = flora("mix", "successes", "--format", "json").json()
    assert (second["version"], query(listed)[0][1]) == (2, 4)
    again = flora("mix", "successes", "--as-of", "successes@1", "--dry-run", "--format", "json")
    assert [(again.json()["manifest_id"],)] == query(
        "SELECT manifest_id FROM mixtures WHERE version = 1"
    )

    video = root / "videos/chunk-000/observation.images.cam_high/episode_000002.mp4"
    for spoil in (video.unlink, lambda: write_video(video, 7, 42)):
        spoil()
        assert "data/2 has changed or left" in flora(*export, "late", status=1).err
    number_rows(root)
    assert "episode_000000.parquet has other values" in flora(*export, "late", status=1).err
    assert [path for path in Path().iterdir() if path.name.startswith(("late", ".flora"))] == []


def test_a_recipe_that_holds_out_nobody_is_refused(labeled):
    whole = Path(labeled.lake).with_name("whole.toml").read_text()
    Path("r.toml").write_text(whole.replace("steps", "nobody"))
    with pytest.raises(FloraError, match="no episode has the dataset nobody, only arms, loose"):
        labeled.mix("r.toml", dry_run=True)


def sources_of(root):
    return [row["sources"] for row in json.loads(Path(root, "mixture.json").read_text())]


def mix_grips(flora, *sources):
    """Make the manifest `all` of these sources' grips, with no model."""
    Path("flora.toml").write_text('[segments]\nstrategy = "grips"')
    Path("all.toml").write_text('name = "all"\nvalidation = 0')
    flora("scan", *sources)
    flora("mix", "all.toml")


@pytest.mark.slow
def test_opposite_grippers_are_kept_apart_and_a_lost_last_row_is_pointed_out(flora):
    names, grip = ["pan", "lift", "gripper"], curve((0, 0), (3, 1), (6, 0))
    for seed, (name, values) in enumerate({"high": grip, "low": 1 - grip}.items()):
        states = np.column_stack([arm(2, seed), values])[: 100 - seed]
        root = write_robot(name, [states], names)
        edit_info(root, lambda info: info["features"].update({"next.done": {"dtype": "bool"}}))
        path = root / "data/chunk-000/episode_000000.parquet"
        pl.read_parquet(path).with_columns(pl.lit(False).alias("next.done")).write_parquet(path)
    mix_grips(flora, "high", "low")
    told = flora("export", "trainset", "--manifest", "all", "--out", "out")
    text = " ".join((told.out + told.err).split())
    assert "high/0, the gripper observation.state[2] closes the other way" in text
    assert sources_of("out") == [["high"], ["low"]]
    assert "the source's own next.done stay on their rows" in text


@pytest.mark.slow
def test_degrees_are_not_merged_with_radians(flora):
    names, grip = ["pan", "lift", "gripper"], curve((0, 0), (3, 1), (6, 0))
    write_robot("radians", [np.column_stack([arm(2), grip])], names)
    write_robot("degrees", [np.column_stack([np.degrees(arm(2)), grip])[:-1]], names)
    mix_grips(flora, "radians", "degrees")
    told = flora("export", "trainset", "--manifest", "all", "--out", "out")
    text = " ".join((told.out + told.err).split())
    assert "compared with degrees/0, observation.state is in other units" in text
    assert sources_of("out") == [["degrees"], ["radians"]]


@pytest.mark.slow
def test_statistics_that_stand_in_for_unknown_values_are_pointed_out(flora):
    states = np.column_stack([arm(2), curve((0, 0), (3, 1), (6, 0))])
    root = write_robot("data", [states], ["pan", "lift", "gripper"])
    columns = {"force": [np.nan] * 100, "touch": [[1.0, np.nan]] * 100}
    edit_info(
        root, lambda info: info["features"].update({n: {"dtype": "float32"} for n in columns})
    )
    path = root / "data/chunk-000/episode_000000.parquet"
    pl.read_parquet(path).hstack(pl.DataFrame(columns)).write_parquet(path)
    mix_grips(flora, "data")
    result = Flora().export("trainset", manifest="all", out="out")
    (notice,) = (notice for notice in result.notices if "no known value" in notice)
    assert re.search(r"flora.quality, .*force, touch\[1\]\. ", notice)
    assert "force, touch\\[1\\]" in Path("out/rig-train/README.md").read_text()
    assert pl.read_parquet("out/rig-train/data/*/*.parquet")["force"].is_nan().all()
    assert json.loads(Path("out/rig-train/meta/stats.json").read_text())["force"]["mean"] == [0]


def test_a_second_export_to_the_same_path_is_refused_and_the_first_is_whole(labeled, monkeypatch):
    write = WRITERS["trainset"]

    def write_and_export_again(job, out):
        notes = write(job, out)
        with pytest.raises(UsageError, match="Another export is writing"):
            labeled.export("trainset", manifest="clips", out="set")
        return notes

    monkeypatch.setitem(WRITERS, "trainset", write_and_export_again)
    labeled.export("trainset", manifest="clips", out="set")
    assert {"data", "videos", "meta"} <= {path.name for path in Path("set").glob("*/*")}
    assert list(Path().glob(".flora-*")) == []
