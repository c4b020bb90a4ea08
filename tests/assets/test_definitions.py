import shutil
from pathlib import Path

import dagster as dg
import pytest
import yaml

from flora_assets.definitions import defs
from flora_assets.definitions.runner import restore_instance
from flora_assets.lake.store import Lake
from flora_assets.resources.instance import open_instance
from tests.support.painted import write_episode

pytestmark = pytest.mark.whole_run

PARENTS = {
    "episodes": {"sources"},
    "windows": {"episodes"},
    "grips": {"episodes"},
    "motion": {"episodes"},
    "segments": {"episodes", "motion", "embeddings"},
    "captions": {"segments", "motion"},
    "skills": {"captions"},
    "failure_modes": {"dense_rewards", "outcome_rewards"},
    "answers": {"episodes", "motion"},
    "action_answers": {"segments", "motion"},
    "clips": {
        *("skills", "outcome_rewards", "dense_rewards", "rubric_rewards", "reviews"),
        *("failure_modes", "answers", "action_answers"),
    },
    "outcome_rewards": {"episodes", "motion", "embeddings"},
    "dense_rewards": {"episodes", "motion"},
    "rubric_rewards": {"episodes", "motion"},
}


def test_the_workspace_loads_the_graph():
    workspace = yaml.safe_load((Path(__file__).parents[2] / "workspace.yaml").read_text())
    assert workspace["load_from"][0]["python_module"]["module_name"] == "flora_assets.definitions"
    dg.Definitions.validate_loadable(defs)
    graph = defs.resolve_asset_graph()
    for name, parents in PARENTS.items():
        node = graph.get(dg.AssetKey(name))
        assert {key.to_user_string() for key in node.parent_keys} == parents
        assert node.description
        assert node.partitions_def.name == "batches"
        assert "episode_id" in [c.name for c in node.metadata["dagster/column_schema"].columns]


def test_a_run_is_on_the_instance_with_counts_and_previews(label):
    Path("flora.toml").write_text("[batches]\nmax_episodes = 2")
    for number in range(3):
        write_episode("data", number, 2)
    label("data", postprocess=True)
    with open_instance(Lake("flora-lake")) as instance:
        assert instance.get_dynamic_partitions("batches") == ["data-00001", "data-00002"]
        assert [run.is_success for run in instance.get_runs()] == [True] * 5
        assert not instance.telemetry_enabled
        last_batch = dg.AssetRecordsFilter(dg.AssetKey("captions"), asset_partitions=["data-00002"])
        (record,) = instance.fetch_materializations(last_batch, 1).records
    metadata = record.asset_materialization.metadata
    assert metadata["dagster/partition_row_count"].value == 1
    assert metadata["preview"].records[0].data["caption"].endswith("in episode 2.")


def test_losing_dagsters_database_loses_nothing(label):
    label(write_episode("data", 0, 2))
    shutil.rmtree("flora-lake/dagster")
    assert label("data") == {}
    restore_instance(Lake("flora-lake"))
    with open_instance(Lake("flora-lake")) as instance:
        assert instance.get_materialized_partitions(dg.AssetKey("captions")) == {"data-00001"}


def test_a_run_from_the_ui_labels_with_the_datasets_settings(server, label, query):
    label(write_episode("data", 0, 2), "--only", "segments", "--model", "mine")
    result = defs.resolve_job_def("label_batch").execute_in_process(
        partition_key="data-00001", instance=open_instance(Lake("flora-lake"))
    )
    assert result.success
    assert sorted(call.kind for call in server.calls) == ["captions", "dense", "outcome"]
    assert query("SELECT DISTINCT model FROM label_status") == [("mine",)]


@pytest.mark.slow
def test_every_dependency_in_the_graph_is_a_table_that_the_op_reads(
    server, label, rubric, monkeypatch
):
    question = '[[questions]]\nname = "by_{0}"\nask = "Why?"\ntype = "text"\nper = "{0}"\n'
    questions = question.format("episode") + question.format("action")
    Path("flora.toml").write_text(f'recipes = "pretraining"\ndelta_export = "out"\n{questions}')
    server.intercept = lambda call: "Because." if call.kind == "answers" else None
    label(write_episode("data", 0, 3), "--rubric", rubric, postprocess=True)
    read, scan = set(), Lake.scan
    monkeypatch.setattr(Lake, "scan", lambda lake, table: read.add(table.name) or scan(lake, table))
    graph = defs.resolve_asset_graph()
    for name, partition in (
        ("label_batch", "data-00001"),
        ("finish_batch", "data-00001"),
        ("curate", None),
    ):
        job = defs.resolve_job_def(name)
        for keys in {
            frozenset(graph.get(key).assets_def.keys) for key in job.asset_layer.selected_asset_keys
        }:
            read.clear()
            job.get_subset(
                asset_selection=set(keys), asset_check_selection=set()
            ).execute_in_process(
                partition_key=partition, instance=open_instance(Lake("flora-lake"))
            )
            parents = {parent for key in keys for parent in graph.get(key).parent_keys} - keys
            assert {parent.to_user_string() for parent in parents} <= {
                *read,
                "sources",
                "embeddings",
            }
