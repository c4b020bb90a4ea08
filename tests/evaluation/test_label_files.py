"""Files of labels as people save them, for both `import` and `eval`."""

from pathlib import Path

import pytest

from flora_assets import Flora
from flora_assets.errors import UsageError
from flora_assets.evaluation.references import read_labels
from tests.support.painted import write_episode

SPAN = "episode_id,start_s,end_s"


def read(text, name="labels.csv"):
    Path(name).write_text(text)
    return read_labels(name)


@pytest.mark.parametrize(
    ("saved", "clean"),
    [
        (
            "\ufeffMine\nEpisode ID;Start_S;END_S;Quality\n\nd/0;0,5;2;Failure",
            f"{SPAN},quality\nd/0,0.5,2,1",
        ),
        (f"{SPAN}\nd/0,00:01,0:01:01.5", f"{SPAN}\nd/0,1,61.5"),
        ("episode_id;start_s;end_s\nd/0;0,15;3,250", f"{SPAN}\nd/0,0.15,3.25"),
        ("episode_id;step_scores\nd/0;0,15", "episode_id,step_scores\nd/0,0.15"),
        (
            "episode_id\tsuccess\na\t1.0\nb\t0.0\nc\tSuccess\nd\tfail",
            "episode_id,success\na,1\nb,0\nc,1\nd,0",
        ),
        ("episode_id,outcome\na,failure", "episode_id,success\na,no"),
        ("episode_id,completion\na,80%", "episode_id,completion\na,0.8"),
        (f"{SPAN},caption\nd/0,0,1,'- Lift", f"{SPAN},subtask\nd/0,0,1,- Lift"),
    ],
)
def test_it_reads_the_same_as_a_clean_file(saved, clean):
    assert read(saved, "saved.txt") == read(clean)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{SPAN}\nd/0,2,1", "line 2: end_s must be after"),
        ("episode_id;start_s;end_s\nd/0;0.5;1,234", "line 2: end_s: the comma"),
        (f"{SPAN}\nd/0,0,nan", "line 2: end_s"),
        (f"{SPAN},label\nd/0,0,1,Lift", "if label is the caption"),
        ("episode_id,score\nd/0,1\nd/0,2", "line 3: d/0 is also"),
        ("episode_id,score\nd/0,0.5", "line 2: score"),
        ("episode_id,outcome\nd/0,1", "score or success"),
        ("episode_id,result\nd/0,good", "Its columns: result"),
    ],
)
def test_a_bad_or_ambiguous_file_names_the_cause(text, message):
    with pytest.raises(UsageError, match=message):
        read(text)


def test_import_and_eval_read_one_file_alike_and_metadata_compares_as_numbers(label, flora, query):
    for number in range(3):
        write_episode("data", number, 2)
        Path(f"data/ep{number}.mp4").rename(f"data/{number}.mp4")
        Path(f"data/ep{number}.txt").rename(f"data/{number}.txt")
    label("data", "--only", "outcome")
    Path("mixed.csv").write_text(
        "dataset,episode_index,score,success,start_s,end_s,caption,remark\n"
        "data,0.0,5,False,,,,late\ndata,000001,,,0,1,Lift it.\ndata,episode_000002,5"
    )
    assert (
        flora("eval", "outcome", "--references", "mixed.csv", "--format", "json").json()["mae"] == 1
    )
    assert "mixed.csv: remark" in flora("import", "labels", "mixed.csv").out
    assert query("SELECT imported_score FROM outcomes ORDER BY episode_id") == [(3,), (None,), (5,)]

    Path("own.csv").write_text(flora("sql", "FROM segments", "--format", "csv").out)
    flora("import", "labels", "own.csv")
    assert query("SELECT caption FROM clips") == [("Lift it.",)]

    Path("facts.csv").write_text("episode,tries,day\n0,9,2026-02-01\n1,10,2025-02-01\n2,4")
    flora("import", "metadata", "facts.csv")
    for where in ("(metadata ->> 'tries') > '5'", "metadata.tries BETWEEN 5 AND 10.5"):
        assert Flora().sql(f"SELECT count(*) FROM episodes WHERE {where}").fetchall() == [(2,)]
        Path("many.toml").write_text(
            f'name = "many"\nunit = "episodes"\nbalance = []\nwhere = "{where}"'
        )
        flora("mix", "many.toml")
        assert query("SELECT count(DISTINCT episode_id) FROM training_manifests") == [(2,)]
    Path("many.toml").write_text('name = "many"\nwhere = "(metadata ->> \'Tries\') > 5"')
    assert "has tries, not Tries" in flora("mix", "many.toml", status=2).err
    assert len(Flora().sql("FROM episodes WHERE (metadata ->> 'day') > '2026'").fetchall()) == 1
