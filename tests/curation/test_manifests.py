"""From video to manifests, through the commands and the sensors."""

import shutil
from pathlib import Path

import dagster as dg
import pytest

import flora_assets
from flora_assets.catalog.opening import create_lake
from flora_assets.catalog.tables import all_tables
from flora_assets.definitions import defs
from flora_assets.lake.maintenance import compact, vacuum
from flora_assets.lake.store import Lake
from flora_assets.resources.instance import open_instance
from tests.support.painted import write_episode
from tests.support.ticks import evaluate, launch
from tests.support.truth import Truth

ACTIONS = [(0.5, 2), (2, 4), (4, 5.5)]
CAPTIONS = [
    "Pick up the cup with your left hand.",
    "Place the cup on the tray.",
    "Juggle the cups.",
]


@pytest.fixture
def film(server):
    def answer(call):
        if call.kind == "captions":
            index = int(server.truthful(call).split()[1])
            return "" if (call.episode, index) == (1, 2) else CAPTIONS[index]
        return "?" if (call.kind, call.episode) == ("dense", 2) else None

    def write(number, faults=()):
        server.truths[number] = Truth(6, ACTIONS, faults)
        return write_episode("data", number, 6)

    server.intercept = answer
    Path("all.toml").write_text('name = "all"\nvalidation = 0')
    return write


@pytest.fixture
def why(flora):
    def ask(episode_id, *more):
        return [row["reason"] for row in flora("why", episode_id, *more, "--format", "json").json()]

    return ask


def test_no_failed_or_held_label_enters_and_each_can_say_why(
    film, label, flora, query, rubric, why
):
    for number, faults in enumerate([[(2.5, 3, 1), (3, 3.5, 2)], [], [], [(5, 6, 1)]]):
        film(number, faults)
    shutil.copy("data/ep0.mp4", "data/twin.mp4")
    shutil.copy("data/ep0.txt", "data/twin.txt")
    Path("data/broken.mp4").touch()
    label("data", "--rubric", rubric, status=3, postprocess=True)
    columns = "skill, object, hand, worst_quality, failure_share, normal_share, is_recovery"
    clips = flora_assets.connect().sql(
        f"SELECT {columns} FROM clips WHERE episode_id = 'data/ep0' ORDER BY start_s"
    )
    assert clips.fetchall() == [
        ("pick", "cup", "left", 3, 0, 1, False),
        ("place", "cup", None, 1, 0.25, 0.5, True),
        ("unmapped", "cup", None, 3, 0, 1, True),
    ]
    assert query(
        "SELECT DISTINCT worst_quality, normal_share, reward::DECIMAL(3, 2)::TEXT, rubric_total, "
        "rubric_totals ->> 'cup-on-tray', passed_checks FROM clips WHERE episode_id = 'data/ep2'"
    ) == [(None, None, "0.95", 1, "1.0", True)]
    assert query("SELECT sum(clips), sum(held_hours) * 3600 FROM skill_coverage") == [
        (14, pytest.approx(5))
    ]

    Path("clean.toml").write_text('name = "clean"\nwhere = "worst_quality = 3 AND duration_s > 1"')
    summary = flora("mix", "clean.toml", "--format", "json").json()
    assert {stage["reason"]: stage["clips"] for stage in summary["funnel"] if stage["clips"]} == {
        "its caption failed, or was not asked for": 1,
        "a failed check holds it": 3,
        "not (worst_quality = 3)": 5,
        "an identical recording is in": 2,
    }
    assert query("SELECT episode_id, count(*) FROM training_manifests GROUP BY 1 ORDER BY 1") == [
        ("data/ep0", 2),
        ("data/ep1", 2),
    ]
    assert why("data/ep3") == ["a failed check holds it: outcome_against_dense"] * 3
    assert why("data/twin")[:2] == [
        "an identical recording is in: data/ep0",
        "not (worst_quality = 3)",
    ]
    assert "the file is empty" in why("data/broken")[0]
    assert "at weight" in why("data/ep0")[0]
    flora("why", "data/none", status=2)

    flora("accept", "data/ep3")
    assert "clean@2: 6 clips" in flora("mix", "clean.toml").out
    for table in all_tables():
        compact(Lake("flora-lake"), table, 2**20)
        vacuum(Lake("flora-lake"), table, retention_hours=0)
    assert why("data/ep3", "--manifest", "clean@1")[0].startswith("a failed check")
    repeated = flora("mix", "clean.toml", "--as-of", "clean@1", "--dry-run", "--format", "json")
    assert repeated.json()["manifest_id"] == summary["manifest_id"]


@pytest.mark.slow
def test_editing_the_taxonomy_calls_no_model_and_listed_recipes_follow(film, label, flora, query):
    Path("flora.toml").write_text('recipes = "all.toml"')
    label(film(0), postprocess=True)
    assert flora("sql", "unmapped_verbs", "--format", "json").json()[0]["verb"] == "juggle"
    Path("skills.toml").write_text('[skills]\nplay = "juggle"')
    Path("flora.toml").write_text('recipes = "all.toml"\ntaxonomy = "skills.toml"')
    assert label("data", postprocess=True) == {}
    assert query("SELECT version, skill FROM training_manifests ORDER BY start_s")[-1] == (
        2,
        "play",
    )
    assert len(flora("sql", "caption_search", "--set", "text=TRAY", "--format", "json").json()) == 1
    assert flora("sql", "caption_search", "--set", "text=%' OR '", "--format", "json").json() == []
    assert "recovery clips are short" in flora("mix", "recovery", status=1).err
    assert "shipped recipes" in flora("mix", "nowhere.toml", status=2).err


@pytest.mark.slow
def test_the_sensors_finish_a_batch_and_then_refresh_curation(film, label, query):
    def tick(sensor):
        result = evaluate(instance, sensor, cursors.get(sensor))
        cursors[sensor] = result.cursor
        for request in result.run_requests:
            assert launch(instance, defs.resolve_sensor_def(sensor).job_name, request).success
        return len(result.run_requests)

    Path("flora.toml").write_text('recipes = "all.toml"\n[watch]\ncurate_every_s = 0')
    cursors = {}
    with open_instance(create_lake("flora-lake")) as instance:
        for number, clips in ((0, 3), (4, 6)):
            label(film(number))
            ticks = [
                tick(sensor) for sensor in ("labeled_batches", "changed_clips") for _ in range(2)
            ]
            assert ticks == [1, 0, 1, 0]
            assert query("SELECT count(*) FROM training_manifests") == [(clips,)]
        event = instance.get_latest_materialization_event(dg.AssetKey("skill_coverage"))
    metadata = event.asset_materialization.metadata
    assert "data:image/png" in metadata["chart"].value
    assert metadata["thinnest cells"].records[0].data["skill"] == "pick"

    label("data", "--model", "other")
    assert query("FROM clips") == [], "clips of earlier labels are never shown"


def test_a_label_that_keeps_failing_holds_only_the_recipes_that_use_it(server, flora, label, query):
    Path("flora.toml").write_text(
        'labels = ["outcome", "answers"]\n[[questions]]\nname = "lit"\nask = "Is the lamp on?"'
    )
    server.intercept = lambda call: "?" if call.kind == "answers" else None
    for number in range(3):
        write_episode("data", number, 0.4)
    label("data", status=3, postprocess=True)
    assert query("SELECT DISTINCT check_name FROM holds") == [("parse_failures",)]
    recipe = 'name = "a"\nunit = "episodes"\nvalidation = 0\nwhere = "{}"'
    Path("a.toml").write_text(recipe.format("score > 0"))
    flora("mix", "a.toml")
    assert query("SELECT count(DISTINCT episode_id) FROM training_manifests") == [(3,)]
    Path("a.toml").write_text(recipe.format("NOT lit"))
    flora("mix", "a.toml", status=1)
