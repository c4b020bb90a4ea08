import csv
import io
import subprocess
import sys
from pathlib import Path

import pytest

from flora_assets.catalog.opening import create_lake
from tests.support.painted import write_episode


@pytest.fixture
def lake(label):
    write_episode("data", 0, 3)
    label("data")


def test_sql_prints_tables_csv_and_json(lake, flora):
    sql = "SELECT episode_id, score, probabilities[4:5] AS p, NULL AS n FROM outcome_rewards"
    assert flora("sql", sql, "--format", "json").json() == [
        {"episode_id": "data/ep0", "score": 5, "p": pytest.approx([0.2, 0.8]), "n": None}
    ]
    header, row = csv.reader(io.StringIO(flora("sql", sql, "--format", "csv").out))
    assert (header, row[:2]) == (["episode_id", "score", "p", "n"], ["data/ep0", "5"])
    assert flora("sql", sql).out.split("\n")[2].split() == ["data/ep0", "5", "[0.2,", "0.8]"]


def test_a_models_text_stays_text(server, label, flora):
    caption = "=HYPERLINK(1) [red]x[/red]"
    server.intercept = lambda call: f"{caption}\x00\x1b[2J\x9b" if call.kind == "captions" else None
    label(write_episode("data", 0, 3))
    sql = "SELECT caption FROM captions"
    assert flora("sql", sql, "--format", "json").json() == [{"caption": caption}]
    assert flora("sql", sql, "--format", "csv").out == f"caption\n'{caption}\n"
    assert "[red]x[/red]" in flora("sql", sql).out
    assert "u001b" not in flora("sql", "FROM model_calls", "--format", "json").out


def test_every_listed_view_and_query_runs(lake, flora):
    names = [line.split()[0] for line in flora("sql").out.splitlines() if line[:1].isalpha()]
    views, queries = names[1 : names.index("named")], names[names.index("named") + 1 :]
    assert {"episodes", "model_calls"} < set(views)
    assert "timeline" in queries
    for sql in [*(f"FROM {view}" for view in views), *queries]:
        assert isinstance(flora("sql", sql, "--format", "json").json(), list)


def test_json_is_alone_on_stdout(server, flora):
    write_episode("data", 0, 3)
    assert (
        flora(
            "label", "--no-postprocess", "data", "--server", server.url, "--format", "json"
        ).json()["calls"]
        == 4
    )
    status = flora("status", "--format", "json").json()
    assert (status["datasets"][0]["episodes"], status["backlog"]) == (1, [])


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["label"], 2, "Name a SOURCE"),
        (["label", "nowhere"], 1, "nowhere does not exist"),
        (["label", "data", "--preset", "nvidia-flora"], 2, "models.segmenter.url"),
        (["label", "data", "--only", "poems"], 2, "--only takes some of"),
        (["label", "data", "--only", "rubric"], 2, "needs a rubric"),
        (["label", "data", "--rubric", "none.toml"], 2, "none.toml"),
        (["label", "data", "--lake", "data/ep0.txt"], 1, "Cannot use the lake"),
        (["status", "--config", "none.toml"], 2, "none.toml"),
        (["status", "--lake", "nowhere"], 1, "There is no lake"),
        (["sql", "SELEC 1"], 1, "syntax error"),
        (["sql", "timeline", "--format", "xml"], 2, "xml"),
        (["demo", "--episodes", "0"], 2, "--episodes must be from 1 to 1,000"),
        (["export", "poems", "--out", "out"], 2, "FORMAT takes one of trainset"),
        (["export", "parquet"], 2, "--out"),
        (["accept"], 2, "Name the datasets"),
        (["lake", "use"], 2, "Name the trial"),
        (["demo", "--folder", "data"], 2, "holds other files"),
    ],
)
def test_a_wrong_call_is_a_message_and_a_status(flora, arguments, status, message):
    write_episode("data", 0, 1)
    create_lake("flora-lake")
    assert message in flora(*arguments, status=status).err


def test_a_flags_help_comes_from_the_method_that_describes_it(flora):
    text = " ".join(flora("train", "grpo", "--help").out.split())
    assert "--judge NAME The model that grades captions. By default, the captioner. --" in text


def test_two_sources_of_one_name_are_refused_with_the_remedy(server, flora, label):
    write_episode("a/data", 0, 1)
    write_episode("b/data", 1, 1)
    assert (
        "--name"
        in flora(
            "label", "--no-postprocess", "a/data", "b/data", "--server", server.url, status=2
        ).err
    )
    label("a/data", "--only", "outcome")
    assert (
        "--name"
        in flora("label", "--no-postprocess", "b/data", "--server", server.url, status=2).err
    )
    assert label("b/data", "--name", "other", "--only", "outcome") == {"outcome": 1}


def test_a_source_that_cannot_be_read_costs_the_others_nothing(label):
    Path("empty").mkdir()
    write_episode("data", 0, 1)
    assert label("empty", "data", "--only", "outcome", status=3) == {"outcome": 1}


@pytest.mark.parametrize(
    ("module", "heavy"),
    [
        ("app", {"dagster", "polars", "av", "pydantic", "duckdb"}),
        ("printing.sql", {"dagster", "av", "scipy", "jinja2", "PIL", "aiohttp"}),
    ],
)
def test_help_and_sql_import_nothing_that_they_do_not_need(module, heavy):
    views = "flora_assets.catalog.views.view_descriptions()" if "sql" in module else ""
    code = (
        f"import sys, flora_assets.cli.app, flora_assets.cli.{module}\n{views}\nprint(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "typer" in modules
    assert not heavy & set(modules)
