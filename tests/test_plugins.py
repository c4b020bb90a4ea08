"""Another package's labels, format and provider, found through its entry points."""

import json
import os
import shutil
import subprocess
import sys
from importlib.metadata import EntryPoint, EntryPoints
from pathlib import Path

import numpy as np
import pytest

from flora_assets import Flora, FloraError, extend
from flora_assets.core import registry
from flora_assets.definitions import definitions
from flora_assets.labels.registry import LABELS
from tests.plugin.flora_example.brightness import Brightness
from tests.plugin.flora_example.person import Person
from tests.support.painted import write_episode
from tests.support.processes import ROOT, finish, start
from tests.support.truth import Truth

pytestmark = pytest.mark.whole_run

INSPECT = """
import json, flora_assets
from flora_assets.definitions import defs
from tests.support.reference import pages
graph, views = defs.resolve_asset_graph(), flora_assets.connect()
print(json.dumps({
    "parents": {
        node.key.path[0]: sorted(key.path[0] for key in node.parent_keys)
        for node in graph.asset_nodes
    },
    "clips": views.sql("SELECT dataset, has_person, round(brightness, 1) FROM clips").fetchall(),
    "people": views.sql("SELECT episode_id, has_person, model FROM people").fetchall(),
    "checks": views.sql(
        "SELECT asset, check_name, status FROM check_results "
        "WHERE asset IN ('people', 'brightness') ORDER BY ALL"
    ).fetchall(),
    "reference": "".join(pages().values()),
}))
"""


@pytest.fixture
def register():
    """Registers labels for one test."""
    names = []
    yield lambda *labels: names.extend(LABELS.register(label).name for label in labels)
    for name in set(names) & set(LABELS):
        LABELS.unregister(name)


@pytest.fixture
def says_yes(server):
    server.intercept = lambda call: "Yes." if "a person" in call.text else None


class ActionCount(extend.ComputedLabel):
    name = "action_count"
    reads = ("segments",)
    clip_columns = {"actions": (extend.INTEGER, "How many actions the episode has.")}
    table = extend.label_table("action_counts", "An episode's number of actions.", clip_columns)

    def compute(self, recording):
        return [{"actions": len(self.actions(recording))}]


@pytest.mark.slow
def test_an_installed_package_reaches_sql_clips_the_graph_and_the_reference(
    server, says_yes, flora
):
    shutil.copytree(ROOT / "tests" / "plugin", "package")
    install = ["install", "--no-index", "--no-deps", "--no-build-isolation", "--target", "site"]
    subprocess.run([sys.executable, "-m", "pip", *install, "./package"], check=True)
    env = os.environ | {"PYTHONPATH": f"{Path('site').absolute()}{os.pathsep}{ROOT}"}
    Path("data").mkdir()
    np.save("data/take.npy", np.random.default_rng(0).integers(0, 204, (30, 64, 64, 3), np.uint8))
    Path("flora.toml").write_text(
        '[models]\napi = "gateway"\nname = "m"\n[person]\nframes = 4\n'
        '[segments]\nstrategy = "windows"'
    )
    server.looks = False
    arguments = "label", "data", "--server", server.url, "--only", "person,brightness"

    estimate = start(
        *arguments, "--dry-run", "--format", "json", env=env, stderr=subprocess.DEVNULL
    )
    calls = {row["step"]: row["calls"] for row in json.loads(finish(estimate))["steps"]}
    assert calls == {"segments": 1, "brightness": 0, "person": 1}
    assert "has_person" in finish(start(*arguments, env=env))

    (call,) = (call for call in server.calls if "a person" in call.text)
    assert (call.body["team"], len(call.blocks[0][1])) == ("robotics", 4)
    seen = json.loads(subprocess.check_output([sys.executable, "-c", INSPECT], env=env))
    assert seen["people"] == [["data/take", True, "m"]]
    assert seen["clips"] == [["data", True, 0.4]]
    assert (seen["parents"]["people"], seen["parents"]["brightness"]) == (
        ["episodes", "motion"],
        ["segments"],
    )
    assert {"people", "brightness"} < set(seen["parents"]["clips"])
    assert seen["checks"] == [
        [asset, check, "passed"]
        for asset, checks in (("brightness", ["too_dark"]), ("people", []))
        for check in ("invariants", "parse_failures", *checks)
    ]
    assert all(text in seen["reference"] for text in ("`[person]`", "### people", "`too_dark`"))

    # This process does not have the package, and can still use the lake.
    Path("flora.toml").unlink()
    assert flora("status", "--format", "json").json()["datasets"][0]["episodes"] == 1
    assert Flora().check().checks
    assert Flora().sql("SELECT count(*) FROM clips").fetchall() == [(1,)]


@pytest.mark.slow
def test_a_label_can_be_added_to_a_labeled_lake_and_removed_again(server, says_yes, register):
    flora = Flora()
    flora.label(write_episode("data", 0, 3), server=server.url, only="captions")
    register(Person, Brightness)
    assert flora.sql("SELECT has_person FROM clips").fetchall() == [(None,)]

    assert flora.label("data", server=server.url, only="captions,person,brightness").calls == 1
    assert flora.sql("SELECT has_person, brightness > 0 FROM clips").fetchall() == [(True, True)]

    LABELS.unregister("person")
    write_episode("data", 1, 3)
    assert flora.label("data", server=server.url, only="captions,brightness").calls == 2
    assert flora.sql("SELECT count(brightness) FROM clips").fetchall() == [(2,)]
    assert flora.status().backlog == []


def test_a_label_never_stands_on_failed_or_outdated_inputs(server, register):
    register(ActionCount)
    write_episode("data", 0, 3)
    write_episode("data", 1, 3)
    server.intercept = lambda call: "?" if call.episode == 1 else None
    flora, keywords = Flora(), {"server": server.url, "postprocess": False}
    counts = "SELECT actions, status FROM action_counts ORDER BY episode_id"

    flora.label("data", only="action_count", **keywords)
    assert flora.sql(counts).fetchall() == [(1, "ok"), (None, "input_failed")]

    server.intercept = lambda call: None
    server.truths = dict.fromkeys((0, 1), Truth(3, [(0.2, 1), (1.5, 2.5)]))
    flora.label("data", only="segments", model="other", **keywords)
    assert flora.sql(counts).fetchall() == []
    assert flora.label("data", only="action_count", **keywords).calls == 0
    assert flora.sql(counts).fetchall() == [(2, "ok"), (2, "ok")]


def test_a_label_that_reads_a_later_role_gets_an_op_of_its_own(register):
    register(type("Late", (Person,), {"role": "segmenter", "reads": ("captions",)}))
    ops = {node.name for node in definitions().resolve_job_def("label_batch").nodes}
    roles = {"segmenter", "captioner", "rewarder"}
    assert ops == {
        "episodes",
        "scan",
        "windows",
        "embeddings",
        *roles,
        "label_person",
        "label_action_answers",
    }


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        ({"reads": ("poems",)}, "it reads poems"),
        ({"reads": ("person",)}, "read each other"),
        ({"role": "poet"}, "its role must be"),
        ({"per": "action"}, "needs segments"),
        ({"name": "models"}, "cannot be named models"),
        ({"name": "has person"}, "lowercase letters"),
        ({"clip_columns": {"score": (extend.INTEGER, "")}}, "cannot add score"),
        ({"table": extend.label_table("clips", "", {})}, "name of its own"),
    ],
)
def test_a_wrong_definition_is_refused_before_any_call(server, register, declared, message):
    register(type("Wrong", (Person,), declared))
    with pytest.raises(FloraError, match=message):
        Flora().label(write_episode("data", 0, 1), server=server.url)
    assert server.calls == []


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("broken", "no_such_module:Label", "Cannot load the entry point broken"),
        ("other", "tests.plugin.flora_example.person:Person", 'needs name = "other"'),
        ("outcome", "elsewhere:Outcome", "both named outcome"),
    ],
)
def test_a_wrong_entry_point_is_named(monkeypatch, name, value, message):
    installed = EntryPoints([EntryPoint(name, value, LABELS.group)])
    monkeypatch.setattr(registry, "_all_entry_points", lambda: installed)
    with pytest.raises(FloraError, match=message):
        list(registry.Registry(LABELS.group, LABELS.built_in).values())
