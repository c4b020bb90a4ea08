"""Episode lists that an uploader appends to, as the daemon reads them between sweeps."""

import json
import os
import time
from datetime import date
from pathlib import Path

import pytest

from flora_assets.catalog.opening import create_lake
from flora_assets.config.schema import Source
from flora_assets.errors import SourceError
from flora_assets.labels.settings import load_settings
from flora_assets.pipeline.plan import LabelOptions, plan_labeling
from tests.support.painted import write_video

HEADER = "\ufeffExported by the uploader\r\nId;Task;Video\r\n"


def upload(key):
    write_video(f"videos/{key}.mp4", key, 5)
    os.utime(f"videos/{key}.mp4", (time.time() - 1000,) * 2)


def row(key, kind, video=None):
    path = f"../videos/{key if video is None else video}.mp4"
    if kind == "csv":
        return f'ep{key};"Pick it up;\nthen wait.";{path}\r\n'
    return json.dumps({"id": f"ep{key}", "task": "Pick it up; then wait.", "video": path}) + "\n"


def append(path, text):
    Path(path).parent.mkdir(exist_ok=True)
    with Path(path).open("a", newline="") as file:
        file.write((HEADER if not file.tell() and path.endswith("csv") else "") + text)


def tick(path="lists", *, sweep=False, max_wait_s=0):
    """Return the keys that were read."""
    lake, settings = create_lake("flora-lake"), load_settings(flags={"preset": "qwen"})
    options = LabelOptions(settle_s=60, since=None if sweep else date.min, is_watching=True)
    source = Source(path=str(Path(path).absolute()))
    plans, errors = plan_labeling(lake, [source], settings, options)
    if errors:
        raise errors[0]
    plans[0].ingest(settings, max_wait_s)
    return [episode.key for episode in plans[0].changes.episodes.values()]


@pytest.fixture
def keys(query):
    for key in range(4):
        upload(key)
    sql = "SELECT episode_id FROM episodes WHERE task = 'Pick it up; then wait.' ORDER BY 1"
    return lambda: [id_.partition("/")[2] for (id_,) in query(sql)]


@pytest.mark.parametrize("kind", ["csv", "jsonl"])
@pytest.mark.parametrize("source", ["lists", "lists/a.{}"])
def test_only_appended_rows_are_read_and_never_half_a_line(kind, source, keys):
    source = source.format(kind)
    append(first := f"lists/a.{kind}", row(0, kind))
    assert tick(source, sweep=True) == ["ep0"]
    append(first, row(1, kind) + row(2, kind)[:-6])
    assert tick(source) == ["ep1"]
    assert tick(source, sweep=True) == ["ep0", "ep1"]
    append(first, row(2, kind)[-6:] + row(1, kind))
    assert tick(source) == ["ep2", "ep1"]
    assert tick(source) == []
    assert tick(source, sweep=True) == keys() == ["ep0", "ep1", "ep2"]


def test_a_row_is_read_again_until_its_episode_is_in_a_batch(keys, query):
    append("lists/a.csv", row(0, "csv"))
    tick(sweep=True)
    append("lists/b.jsonl", row(1, "jsonl") + row(9, "jsonl"))
    assert tick(max_wait_s=9999) == tick(max_wait_s=9999) == tick() == ["ep1", "ep9"]
    assert tick() == ["ep9"]
    upload(9)
    assert (tick(), tick(), keys()) == (["ep9"], [], ["ep0", "ep1", "ep9"])
    assert query("SELECT count(*) FROM stored_files") == [(3,)]


def test_a_list_that_was_written_anew_is_read_from_its_start(keys):
    append("lists/a.jsonl", row(0, "jsonl"))
    tick(sweep=True)
    Path("lists/a.jsonl").write_text(row(1, "jsonl") + row(0, "jsonl"))
    assert tick() == ["ep1", "ep0"]


def test_mistakes_in_appended_rows_are_named(keys):
    append("lists/a.jsonl", good := row(0, "jsonl") + row(1, "jsonl"))
    tick(sweep=True)
    append("lists/a.jsonl", row(0, "jsonl", video=3))
    with pytest.raises(SourceError, match=r"'ep0', which is already that of .*0\.mp4"):
        tick()
    Path("lists/a.jsonl").write_text(good + "{oops\n")
    with pytest.raises(SourceError, match="line 3: expected one JSON object"):
        tick()


def test_very_long_lists_are_not_swept(keys, monkeypatch):
    append("lists/a.jsonl", row(0, "jsonl"))
    tick(sweep=True)
    monkeypatch.setattr("flora_assets.pipeline.plan._MAX_SWEPT_LIST_BYTES", 10)
    append("lists/a.jsonl", row(1, "jsonl"))
    assert (tick(sweep=True), keys()) == (["ep1"], ["ep0", "ep1"])


def test_batches_grow_with_the_backlog_unless_their_size_is_set(query, monkeypatch):
    monkeypatch.setattr("flora_assets.catalog.ingest._USUAL_EPISODES", 1)
    monkeypatch.setattr("flora_assets.catalog.ingest._BATCHES_IN_BACKLOG", 2)
    for added, settings in (([0, 1], ""), ([2, 3], ""), ([4, 5], "[batches]\nmax_episodes = 1")):
        Path("flora.toml").write_text(settings)
        for key in added:
            upload(key)
            append("lists/a.jsonl", row(key, "jsonl"))
        tick(sweep=True)
    sizes = query("SELECT count(*) FROM episodes GROUP BY batch_id ORDER BY batch_id")
    assert sizes == [(1,), (1,), (2,), (1,), (1,)]
