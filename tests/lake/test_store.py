from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
from deltalake import DeltaTable

from flora_assets.catalog.opening import create_lake, open_lake
from flora_assets.catalog.views import connect
from flora_assets.errors import FloraError
from flora_assets.labels.captions import CAPTIONS
from flora_assets.lake.store import FORMAT_VERSION
from flora_assets.lake.table import TEXT

PROMISED = {
    "episodes": "episode_id dataset task embodiment duration_s fps cameras source_uri recorded_at "
    "metadata batch_id status error",
    "windows": "episode_id kind start_s end_s",
    "segments": "episode_id segment_id start_s end_s status error model prompt_version",
    "captions": "episode_id segment_id caption status",
    "outcome_rewards": "episode_id score probabilities expected_score reward rationale status",
    "dense_rewards": "episode_id start_s end_s quality rationale status",
    "rubric_rewards": "episode_id rubric step_scores total status",
    "model_calls": "episode_id role model raw_answer prompt_tokens completion_tokens latency_s "
    "attempt status",
}


def test_an_empty_lake_has_every_view_with_its_promised_columns():
    views = connect(create_lake("lake"))
    for view, columns in PROMISED.items():
        assert views.sql(f"SELECT {', '.join(columns.split())} FROM {view}").fetchall() == []


def test_a_write_replaces_only_its_own_batch_and_version():
    lake = create_lake("lake")

    def write(caption, batch, version):
        row = {"caption": caption, "batch_id": batch, "label_version": version}
        lake.replace(CAPTIONS, CAPTIONS.frame([row]), batch_id=batch, label_version=version)

    write("replaced", "a", "it's")
    write("other batch", "b", "it's")
    write("other version", "a", "2")
    write("new", "a", "it's")
    assert sorted(lake.read(CAPTIONS)["caption"]) == ["new", "other batch", "other version"]


def test_a_lake_from_a_later_flora_is_refused():
    create_lake("lake")
    later = {"flora.formatVersion": str(FORMAT_VERSION + 1)}
    DeltaTable(Path("lake", "datasets")).alter.set_table_properties(later, False)
    with pytest.raises(FloraError, match="Upgrade Flora"):
        open_lake("lake")


@pytest.mark.parametrize("how", ["append", "replace", "append_if_unchanged"])
def test_a_table_gains_a_column_on_its_first_write_and_reads_null_until_then(how):
    lake = create_lake("lake")
    wider = replace(CAPTIONS, columns={**CAPTIONS.columns, "language": (TEXT, "")})
    lake.append(CAPTIONS, [{"batch_id": "old", "caption": "Old."}])
    before, row = (
        lake.versions([CAPTIONS]),
        {"batch_id": "new", "caption": "New.", "language": "en"},
    )
    assert lake.read(wider)["language"].to_list() == [None]

    if how == "replace":
        lake.replace(wider, wider.frame([row]), batch_id="new")
    else:
        getattr(lake, how)(wider, [row] if how == "append" else lambda _: [row])
    lake.replace(CAPTIONS, CAPTIONS.frame([{"batch_id": "narrow"}]), batch_id="narrow")

    assert dict(lake.read(wider)["batch_id", "language"].rows()) == {
        "old": None,
        "new": "en",
        "narrow": None,
    }
    assert lake.at(before).read(wider)["caption", "language"].rows() == [("Old.", None)]


def test_writers_that_widen_one_table_at_once_lose_no_row():
    lake = create_lake("lake")
    wider = replace(CAPTIONS, columns={**CAPTIONS.columns, "language": (TEXT, "")})
    with ThreadPoolExecutor(6) as threads:
        rows = [[{"batch_id": str(n), "language": "en"}] for n in range(6)]
        list(threads.map(partial(lake.append, wider), rows))
    assert lake.read(wider)["language"].to_list() == ["en"] * 6


@pytest.mark.parametrize(("other_scope", "attempts"), [("a", 2), ("b", 1)])
def test_a_scoped_append_is_made_again_only_after_a_commit_in_its_scope(other_scope, attempts):
    lake, seen = create_lake("lake"), []

    def rows(table):
        seen.append(table.collect().height)
        if len(seen) == 1:
            lake.append_if_unchanged(CAPTIONS, lambda _: [{"caption": "Other."}], [other_scope])
        return [{"caption": "Own."}]

    lake.append_if_unchanged(CAPTIONS, rows, ["a"])
    assert (len(seen), lake.read(CAPTIONS).height) == (attempts, 2)
