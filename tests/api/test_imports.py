"""Importing labels and metadata."""

import json
from pathlib import Path

import polars as pl
import pytest

from flora_assets import Flora
from flora_assets.errors import UsageError
from tests.support.painted import edit_info, write_episode, write_lerobot_v2
from tests.support.review import serving
from tests.support.robots import number_rows

pytestmark = pytest.mark.slow

LABELS = """episode_id;start_s;end_s;caption;success;quality;rationale
data/ep0;0,2;1;Pour;;;
data/ep0;1;2,5;"Wipe  the; table";;;
data/ep0;;;;no;;
data/ep0;0;2;;;failure;The cup slips and falls.
ep1;0,5;2;;;;
data/ep9;0;1;Wave.;;;
"""


def test_imports_come_before_the_model_and_after_reviews_and_are_not_paid_for(
    flora, label, query, server
):
    for number in range(3):
        write_episode("data", number, 3)
    Flora().scan("data")
    Path("labels.csv").write_text(LABELS)
    assert "1 unknown id: data/ep9" in flora("import", "labels", "labels.csv", status=3).out
    origins = """
        SELECT episode_id, caption, origin, caption_origin, score, outcome_origin, passed_checks
        FROM clips ORDER BY episode_id, start_s
    """
    imported = [
        ("data/ep0", caption, "import", "import", 1, "import", True)
        for caption in ("Pour", "Wipe the; table")
    ]
    assert query(origins) == [*imported, ("data/ep1", None, "import", None, None, None, True)]
    assert query(
        "SELECT worst_quality, failure_modes FROM clips WHERE score = 1 ORDER BY start_s"
    ) == [
        (1, ["drop", "slip"]),
        (None, ["drop", "slip"]),
    ]
    assert len(Flora().sql("caption_search", set={"text": "SLIP"}).fetchall()) == 2
    assert query("FROM failures") == []

    assert Flora().label("data", server=server.url, dry_run=True).calls == 7
    server.intercept = lambda call: "Lift the cup." if call.kind == "captions" else None
    assert label("data", postprocess=True) == {
        "segments": 1,
        "captions": 2,
        "outcome": 2,
        "dense": 2,
    }
    assert query(origins) == [
        *imported,
        ("data/ep1", "Lift the cup.", "import", "model", 5, "model", True),
        ("data/ep2", "Lift the cup.", "model", "model", 5, "model", True),
    ]
    assert Flora().status().backlog == []

    assert label("data", "--only", "outcome", "--label-imported") == {"outcome": 1}
    with serving("flora-lake") as page:
        page.edit("data/ep0", "outcome", score=3)
    scores = "SELECT model_score, imported_score, score, origin FROM outcomes ORDER BY episode_id"
    assert query(scores)[0] == (5, 1, 3, "review")
    Path("outcome.csv").write_text("episode_id,score\ndata/ep0,1\n")
    evaluation = flora("eval", "outcome", "--references", "outcome.csv", "--format", "json").json()
    assert evaluation["mae"] == 4, "it must score the model, and not the import"

    Path("data/ep0.txt").write_text("Another task.")
    assert label("data", "--only", "segments") == {}
    Flora().import_labels("labels.csv", remove=True)
    assert label("data", "--only", "segments") == {"segments": 2}
    assert query("SELECT DISTINCT origin FROM segments") == [("model",)]


def test_a_datasets_own_subtasks_can_be_mixed_and_exported(footage, flora):
    flora("import", "labels", footage / "v30-human-subtasks")
    Path("all.toml").write_text('name = "all"\nvalidation = 0\ntemperature = 1')
    assert flora("mix", "all.toml", "--format", "json").json()["clips"] == 10
    flora("export", "trainset", "--manifest", "all", "--out", "out")
    assert [row["episodes"] for row in json.loads(Path("out/mixture.json").read_text())] == [10]
    assert "captions | imported from v30-human-subtasks" in Path("out/README.md").read_text()


def test_metadata_is_added_by_id_or_key_and_outlives_a_rescan(flora, query):
    write_lerobot_v2("data", [5, 6])
    write_lerobot_v2("more", [7])
    scan = {"only": "grips", "postprocess": False}
    Flora().label("data", "more", **scan)
    pl.DataFrame({"Episode Index": [0.0, 1.0, 7.0], "Policy": ["a", "b", "c"]}).write_parquet(
        "m.parquet"
    )
    with pytest.raises(UsageError, match="0 may be data/0 or more/0: pass --dataset"):
        Flora().import_metadata("m.parquet")
    assert Flora().import_metadata("m.parquet", dataset="data").unknown == ["7"]
    Path("m.csv").write_text("episode_id,policy,site,recorded_at\ndata/1,,it's,2026/12/25 9:30\n")
    assert "site (1)" in flora("import", "metadata", "m.csv").out
    Flora().label("data", **scan)
    listed = "SELECT metadata->>'policy', metadata->>'site', day(recorded_at) FROM episodes"
    assert query(f"{listed} ORDER BY episode_id") == [
        ("a", None, None),
        ("b", "it's", 25),
        (None,) * 3,
    ]

    Path("rows.csv").write_text("ID,Recording,Operator\n1,data/0,Cy\n")
    with pytest.raises(UsageError, match="either id or recording may name the episodes"):
        Flora().import_metadata("rows.csv")
    Path("rows.csv").write_text(",ID,Episode name,Operator\n0,1,data/0,Cy\n")
    assert Flora().import_metadata("rows.csv").imported == {"id": 1, "operator": 1}
    assert query("SELECT episode_id FROM episodes WHERE (metadata->>'operator') = 'Cy'") == [
        ("data/0",)
    ]

    Path("judged.csv").write_text(
        "Episode;Success;Completion\ndata/0;FALSE;0,7\ndata/0;FALSE;0,7\ndata/1;TRUE;0,5\nmore/0;;\n"
    )
    assert Flora().import_labels("judged.csv").episodes == 2
    assert query("SELECT score FROM outcomes ORDER BY episode_id") == [(3,), (4,), (None,)]

    Path("frames.csv").write_text("episode_id,start_s,end_s\ndata/0,0,5\n")
    assert "seconds, not frames" in flora("import", "labels", "frames.csv", status=2).err


@pytest.mark.parametrize("column", ["next.reward", "next.success"])
def test_a_model_that_disagrees_with_the_sources_own_success_is_warned_about(label, query, column):
    root = number_rows(write_lerobot_v2("data", [20, 21]))
    edit_info(root, lambda info: info["features"].update({column: {"dtype": "float32"}}))
    for path in root.glob("data/*/*.parquet"):
        is_done = (pl.int_range(pl.len()) == pl.len() - 1) & (pl.col("episode_index") == 0)
        pl.read_parquet(path).with_columns(is_done.cast(pl.Float32).alias(column)).write_parquet(
            path
        )
    label("data", "--only", "outcome", postprocess=True)
    assert query("SELECT source_success FROM scans ORDER BY episode_id") == [(True,), (False,)]
    result = "SELECT status, level, episode_ids FROM check_results WHERE check_name LIKE '%source'"
    assert query(result) == [("failed", "warn", ["data/1"])]


def test_a_rubrics_imports_follow_its_name_and_leave_with_it(flora, label, query, rubric):
    write_episode("data", 0, 1)
    write_episode("more", 0, 2)
    label("data", "more", "--only", "rubric", "--rubric", rubric)
    ((name, scores),) = query("SELECT DISTINCT rubric, len(step_scores) FROM rubric_rewards")
    Path("a.csv").write_text(f"episode_id,dataset,step_scores\nep0,more,{'0 ' * scores}")
    flora("import", "labels", "a.csv")
    imported = "SELECT episode_id, rubric, total FROM rubric_rewards WHERE origin = 'import'"
    assert query(imported) == [("more/ep0", name, 0)]
    Path("b.csv").write_text("episode_id,step_scores\nmore/ep0,0")
    assert "has 1 step scores" in flora("import", "labels", "b.csv", status=2).err
    Path("b.csv").write_text(f"episode_id,step_scores\nmore/ep0,{'0.1 ' * scores}")
    flora("import", "labels", "b.csv", "--remove")
    assert len(query(imported)) == 1
    Path("new.toml").write_text(rubric.read_text().replace(name, "new", 1))
    Path("flora.toml").write_text('rubrics = "new.toml"')
    label("more", "--only", "rubric")
    assert query(imported) == []
