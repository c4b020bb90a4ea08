"""Several reviewers on one server, and what they can correct."""

import shutil
from pathlib import Path

import pytest

from flora_assets.catalog.opening import create_lake
from flora_assets.catalog.views import connect
from flora_assets.errors import UsageError
from flora_assets.lake.store import Lake
from flora_assets.review.access import Access
from flora_assets.review.episode_list import Filters
from flora_assets.review.pages import Pages, render
from tests.support.painted import Mark, paint, write_episode, write_frames
from tests.support.review import serving
from tests.support.truth import Truth

ID, TOKEN = "data/ep0", "a-token-of-sixteen"
QUESTIONS = """
[[questions]]
name = "person"
ask = "Is a person visible?"
[[questions]]
name = "cups"
ask = "How many cups?"
type = "integer"
per = "action"
"""


def test_no_two_are_handed_the_same_recording_and_their_agreement_is_shown(label, client):
    for number in range(4):
        write_episode("data", number, 1)
    shutil.copy("data/ep0.mp4", "data/ep0copy.mp4")
    label("data", "--only", "outcome")
    first, second = client.as_reviewer("first"), client.as_reviewer("second")
    assert (first.handed(), second.handed()) == (ID, "data/ep1")
    assert (second.handed(id="data/ep1"), first.handed(id="data/ep0copy")) == (
        "data/ep2",
        "data/ep3",
    )
    assert b"first has this open" in second.get("/episode", id=ID)

    first.edit(ID, "outcome", score=2)
    second.edit(ID, "accept")
    first.edit("data/ep3", "outcome", score=2)
    second.edit("data/ep3", "outcome", score=4)
    row = '<td>first and second<td>outcomes<td class="number">2<td class="number">50%'
    assert row in client.get("/overview").decode()
    assert "later edit by second" in first.edit(ID, "undo", target="1", status=400)


def test_queues_hand_out_what_is_left_and_a_second_opinion_is_blind(label, client, query):
    for number in range(3):
        write_episode("data", number, 1)
    label("data", "--only", "outcome")
    first, second = client.as_reviewer("first"), client.as_reviewer("second")
    first.send(ID, {"change": "outcome", "score": 2}, queue="checks")
    first.send("data/ep1", {"change": "accept"})
    with serving("flora-lake") as restarted:
        assert restarted.as_reviewer("second").handed() == "data/ep2"
    Path("flora-lake/review_claims.json").unlink()
    with serving("flora-lake") as later:
        assert later.as_reviewer("second").handed() == ID
        assert later.as_reviewer("second").handed(id=ID) == "data/ep2"

    assert (len(second.listed(queue="second")), first.listed(queue="second")) == (2, [])
    blind = second.data(ID, queue="second")["labels"]
    assert (blind["outcome"]["score"], blind["edits"]) == (5, [])
    second.send(ID, {"change": "outcome", "score": 4}, queue="second")
    assert query(f"SELECT score FROM outcomes WHERE episode_id = '{ID}'") == [(2,)]
    row = '<td>outcomes, blind<td class="number">1<td class="number">0%'
    assert row in client.get("/overview").decode()


def test_a_later_outcome_is_not_accepted_and_success_goes_by_the_setting(label, client, query):
    Path("flora.toml").write_text("[checks]\nsuccess_score = 5")
    label(write_episode("data", 0, 2), "--only", "segments")
    client.edit(ID, "accept")
    assert client.listed(review="accepted") == [ID]
    label("data", "--only", "outcome")
    assert (client.listed(review="accepted"), client.data(ID)["labels"]["is_complete"]) == (
        [],
        False,
    )
    client.edit(ID, "outcome", score=4)
    assert (client.listed(review="accepted"), client.listed(outcome="success")) == ([ID], [])
    assert b"0 of 1 succeeded" in client.get("/overview")
    assert f'href="{client.url}/episode'.encode() in client.get("/overview.html")


def test_the_index_of_a_large_lake_catches_up_and_says_so(label, query, monkeypatch):
    Path("flora.toml").write_text("[batches]\nmax_episodes = 2")
    for number in range(4):
        write_episode("data", number, 1)
    label("data", "--only", "outcome")
    monkeypatch.setattr("flora_assets.review.index.EPISODES_AT_ONCE", 2)
    index = (pages := Pages(Lake("flora-lake"))).index
    assert "2 episodes are not indexed yet" in render("base", index=index.current())
    listed = "SELECT episode_id, batch_id FROM listing ORDER BY 1"
    assert len(index.current(wait=True).rows(listed)) == 4

    write_episode("data", 0, 2)
    Path("data/ep3.mp4").unlink()
    label("data", "--only", "outcome")
    rows = [tuple(row.values()) for row in index.current(wait=True).rows(listed)]
    assert rows == query("SELECT episode_id, batch_id FROM episodes ORDER BY 1")
    assert "behind the lake" not in pages.episodes(Filters())


def test_the_scans_reasons_are_indexed_without_querying_the_whole_lake(flora, query, monkeypatch):
    monkeypatch.setattr(
        "flora_assets.review.index.connect", lambda lake, *, batches: connect(lake, batches=batches)
    )
    take = [paint(Mark(1, frame)) for frame in range(30)]
    write_frames("first/take.mp4", take)
    write_frames("first/black.mp4", [0 * take[0]] * 30)
    write_frames("later/copy.mp4", [frame.repeat(2, 0).repeat(2, 1) for frame in take])
    index = Pages(create_lake("flora-lake")).index
    for source in ("first", "later"):
        flora("scan", source)
        rows = [tuple(row.values()) for row in index.current().rows("FROM reasons ORDER BY 1")]
        assert rows == query("SELECT episode_id, reasons FROM scans WHERE reasons != [] ORDER BY 1")
    assert dict(rows)["later/copy"] == ["a copy of first/take"]


def test_sign_in_by_token_or_by_a_trusted_proxy(flora):
    assert "must sign in" in flora("review", "--host", "0.0.0.0", status=2).err
    Path("tokens.toml").write_text('[tokens]\nfirst = "short"')
    with pytest.raises(UsageError, match="at least 16"):
        Access.of(Path("tokens.toml"), [], "X-User")
    Path("tokens.toml").write_text(f'[tokens]\nfirst = "{TOKEN}"')
    with serving("lake", Access.of(Path("tokens.toml"), ["10.0.0.0/8"], "X-User")) as client:
        for path in ("/", "/overview.html", "/media/frames", "/api/evidence"):
            client.get(path, 401, {"X-User": "first"})
            client.as_reviewer("first").get(path, 401)
        client.get("/sign-in", 401, {"Origin": client.url}, b"credential=wrong")
        assert b"Your token" in client.get("/", headers={"Accept": "text/html"})
        assert b">first</a>" in client.as_reviewer(TOKEN).get("/", headers={"Host": "team.example"})
        client.as_reviewer(TOKEN).get("/api/edits", 403, {"Origin": "http://other.example"}, b"{}")
    with serving("lake", Access.of(None, ["127.0.0.1"], "X-User")) as client:
        assert b">second</a>" in client.get("/", headers={"X-User": "second"}, reviewer="first")
        client.get("/", 401)


@pytest.mark.slow
def test_grades_and_answers_are_corrected_and_serve_as_references(
    server, label, client, flora, query, rubric
):
    def evaluated(name):
        return flora("eval", name, "--references", "reviews", "--format", "json").json()

    server.truths[0] = Truth(3, [(0.5, 2)])
    server.intercept = lambda c: {"Is a person": "yes", "How many": "3"}.get(
        next((sign for sign in ("Is a person", "How many") if sign in c.text), None)
    )
    Path("flora.toml").write_text(QUESTIONS)
    label(write_episode("data", 0, 3), "--rubric", rubric, postprocess=True)
    labels = client.data(ID)["labels"]
    action, total = [labels["actions"][0]["segment_id"]], labels["rubrics"][0]["total"]
    lost = labels["rubrics"][0]["step_scores"][2]
    edits = [
        {"edit_id": "a1", "change": "grade", "name": "cup-on-tray", "step": 2, "points": 0},
        {"edit_id": "a2", "change": "grade", "name": "cup-on-tray", "step": 0, "points": 0.7},
        {"edit_id": "a3", "change": "answer", "name": "person", "value": "No"},
        {
            "edit_id": "a4",
            "change": "answer",
            "name": "cups",
            "value": "2.5",
            "segment_ids": action,
        },
        {"edit_id": "a5", "change": "accept"},
    ]
    assert lost
    assert list(client.send(ID, *edits)["refused"]) == ["1", "3"]
    client.send(ID, edits[0], edits[2])
    assert query("SELECT max(sequence) FROM reviews") == [(3,)], "sent twice, saved once"
    client.data(ID)
    assert query("SELECT rubric_total, person, cups FROM clips") == [
        (pytest.approx(total - lost), False, 3)
    ]
    assert query("SELECT person FROM outcomes") == [(False,)]
    assert evaluated("rubric")["l1"] == pytest.approx(lost)
    assert evaluated("answers")["accuracy"] == 0.5

    Path("flora.toml").write_text(QUESTIONS.replace("visible", "working"))
    label("data", "--rubric", rubric, postprocess=True)
    assert query("SELECT person FROM clips UNION ALL SELECT person FROM outcomes") == [(True,)] * 2
