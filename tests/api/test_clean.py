"""`flora clean`, from a source with known faults to the rows and frames that it writes."""

import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import yaml

from flora_assets import Flora
from flora_assets.errors import FloraError
from tests.support.builders import discover, probed
from tests.support.recorded import ROWS, Bag, take, write_takes


def faults(episode, columns, videos):
    if episode == 1:
        columns["action"][:] = 0
    if episode == 2:
        columns["observation.state"][30:38] = np.nan
    if episode == 3:
        for name in ("action", "observation.state"):
            columns[name] = np.radians(columns[name])


def listed(root):
    entries = pl.read_parquet(f"{root}/meta/episodes/*/*.parquet")
    return entries.select("source_episode_id", "source_frame_index", "length").rows()


def test_it_keeps_the_order_and_the_ends_and_adds_new_takes(flora):
    write_takes("day1", faults, 11, active=(1.2, 5))
    out = flora("clean", "day1", "--out", "set").out
    assert "action is all zeros" in out
    assert "action is in other units" in out
    first = listed("set")
    assert [id_ for id_, *_ in first] == [f"day1/{n}" for n in (0, 2, 2, *range(4, 11))]
    assert first[1][1] + first[1][2] == 30
    assert first[2][1:] == (38, ROWS - 38)
    assert all(start in (11, 12) and start + rows == ROWS for _, start, rows in first[3:])
    rows = pl.read_parquet("set/data/*/*.parquet")
    assert not [name for name in rows.columns if name.startswith("flora.")]
    assert np.isfinite(rows["observation.state"].to_list()).all()
    written = np.array(rows.filter(episode_index=3)["action"].to_list())
    assert written == pytest.approx(take(4, (1.2, 5))[0][first[3][1] :], abs=1e-4)
    episode = discover("set")[0]["3"]
    assert (episode.task, len(probed(episode).clock.times)) == ("Task 4", len(written))
    assert Path("set/episodes.html").read_text().count("<img") == 2 * (len(first) + 2)

    mine = [Path("set", name) for name in ("notes.txt", "README.md", "meta/modality.json")]
    for path in mine:
        path.write_text("mine")
    Path("again").mkdir()
    write_takes("again/a-day", lambda episode, columns, videos: videos[0].__iadd__(3), 1)
    assert Flora().clean("again/a-day", out="set").ok
    assert listed("set") == [*first, ("a-day/0", 0, ROWS)]
    assert [path.read_text() for path in mine] == ["mine"] * 3

    shutil.rmtree("day1")
    with pytest.raises(FloraError, match="day1 is gone"):
        Flora().clean("again/a-day", out="set")
    assert len(listed("set")) == len(first) + 1
    assert "not an output of" in flora("clean", "day1", "--out", "again", status=2).err


def test_bags_become_lerobot_and_other_robots_get_datasets_of_their_own():
    command, state = take(0)
    Bag("bags/take.bag").camera().joints("/joint_states", state).joints(
        "/commands", command
    ).write()
    Path("bags/take.txt").write_text("Stack <b>it</b>")
    result = Flora().clean("bags", write_takes("arm", count=1), out="set", layout="v2")
    assert [row["episodes"] for row in result.datasets] == [1, 1]
    tasks = Path(result.datasets[0]["path"], "meta/tasks.jsonl").read_text()
    assert json.loads(tasks)["task"] == "Stack <b>it</b>"
    assert "Stack &lt;b&gt;it" in result.page.read_text()


def test_gr00ts_config_points_at_a_single_dataset():
    Flora().clean(write_takes("arm", count=1), out="set", layout="v2")
    (dataset,) = yaml.safe_load(Path("set/gr00t.yaml").read_text())["data"]["datasets"]
    assert Path("set", *dataset["dataset_paths"], "meta/info.json").is_file()


def test_a_failed_read_is_cut_out_and_hides_no_motion():
    def glitch(episode, columns, videos):
        name, rows, value = [
            ("observation.state", np.s_[30:33], 0),
            ("action", np.s_[30, 1], 4095),
            ("action", np.s_[30:40], 0),
            ("action", np.s_[30, 0], np.inf),
            ("action", np.s_[:0], 0),
        ][episode]
        columns[name][rows] = value

    result = Flora().clean(write_takes("data", glitch, 5), out="set")
    assert [row["why"] for row in result.cut] == [
        "observation.state jumps to all zeros at 3.0 s",
        "action jumps to 4095 at 3.0 s",
        "action jumps to all zeros at 3.0 s",
        "a value is missing",
    ]
    pieces = [(start, start + rows) for _, start, rows in listed("set")]
    start = pieces[-1][0]
    assert pieces[:-1:2] == [(start, 30)] * 4
    assert pieces[1::2] == [(resumes, ROWS) for resumes in (33, 31, 40, 31)]
