import json
import re
from pathlib import Path

import pytest

from flora_assets.review.refresher import Refresher
from tests.support.painted import Mark, read_mark, write_episode
from tests.support.truth import Truth

ID = "data/ep0"
CLIPS = f"SELECT start_s, end_s, caption FROM clips WHERE episode_id = '{ID}' ORDER BY 1"


def jpegs(body):
    while body:
        end = 4 + int.from_bytes(body[:4])
        yield body[4:end]
        body = body[end:]


@pytest.fixture
def labeled(server, label):
    def answer(call):
        is_caption = call.kind == "captions"
        return (
            f"Push {call.body['model']} {server.truthful(call).split()[1]}." if is_caption else None
        )

    server.truths[0] = Truth(8, [(0.5, 2), (2, 4), (5, 7)], [(3, 4, 1)])
    server.intercept = answer
    label(write_episode("data", 0, 8), "--model", "old", postprocess=True)


@pytest.mark.slow
def test_corrections_reach_clips_and_references_and_outlive_relabeling(
    labeled, client, server, label, flora, query
):
    assert "accept a whole episode" in flora(*EVAL, status=1).err
    client.edit(ID, "caption", 0, caption=" Pour the\ntea. ")
    client.edit(ID, "split", 2, start_s=6)
    client.edit(ID, "delete", 3)
    client.edit(ID, "add", start_s=7, end_s=99, caption="Wave.")
    client.edit(ID, "merge", 0, 1)
    client.edit(ID, "undo")
    client.edit(ID, "quality", start_s=1, end_s=1.5, quality=2)
    client.edit(ID, "outcome", score=2)
    client.data(ID)
    own = [(0.5, 2, "Pour the tea."), (5, 6, "Push old 2."), (7, 8, "Wave.")]
    assert query(CLIPS) == sorted([*own, (2, 4, "Push old 1.")])
    assert query("SELECT skill, worst_quality, reward, is_reviewed FROM clips ORDER BY start_s")[
        :2
    ] == [
        ("pour", 2, 0.25, True),
        ("push", 1, 0.25, False),
    ]
    assert query("SELECT count(*), min(caption) FROM captions") == [(3, "Push old 0.")]
    assert query("SELECT change, reviewer FROM reviews WHERE is_undone") == [("merge", "tester")]

    server.truths[0].actions = [(0.6, 2.1), (2.1, 4.2), (5.1, 7)]
    label("data", "--model", "new", postprocess=True)
    assert query(CLIPS) == sorted([*own, (2, 4, "Push old 1.")])
    offered = client.data(ID)["labels"]["offered"]
    assert [each["caption"] for each in offered] == [f"Push new {n}." for n in range(3)]
    client.edit(ID, "take")
    client.data(ID)
    assert query(CLIPS) == [(each["start_s"], each["end_s"], each["caption"]) for each in offered]
    client.edit(ID, "undo")
    client.edit(ID, "take", 1, new_ids=["a1"], start_s=2.1, end_s=4.2, caption="Push new 1.")
    client.data(ID)
    assert query(CLIPS) == sorted([*own, (2.1, 4.2, "Push new 1.")])

    client.edit(ID, "accept")
    assert flora(*EVAL).json()["f1@0.75"] == pytest.approx(2 * 2 / (3 + 4))
    assert flora("eval", "outcome", *EVAL[2:]).json()["mae"] == 3


EVAL = "eval", "segments", "--references", "reviews", "--format", "json"


def test_mix_applies_a_correction_that_the_server_did_not(
    labeled, client, flora, query, monkeypatch
):
    monkeypatch.setattr(Refresher, "request", lambda *_: None)
    client.edit(ID, "caption", 0, caption="Pour the tea.")
    assert query(CLIPS)[0][2] == "Push old 0."
    Path("all.toml").write_text('name = "all"')
    flora("mix", "all.toml")
    assert ("Pour the tea.",) in query("SELECT caption FROM training_manifests")


def test_bad_stale_and_foreign_requests_change_nothing(labeled, client, query):
    state = client.data(ID)["labels"]["state"]
    for change, actions, fields, message in [
        ("caption", [0], {"caption": " "}, "cannot be empty"),
        ("caption", [0], {"caption": "x" * 1001}, "at most 1000"),
        ("boundary", [0], {"start_s": 9, "end_s": 12}, "within the episode"),
        ("boundary", [0], {"start_s": float("nan"), "end_s": 2}, "finite"),
        ("split", [0], {"start_s": 3}, "inside it"),
        ("merge", [0, 0], {}, "takes 2"),
        ("outcome", [], {"score": 6}, "score"),
        ("quality", [], {"end_s": 1}, "needs a quality"),
        ("undo", [], {}, "nothing to undo"),
    ]:
        assert message in client.edit(ID, change, *actions, status=400, **fields)
    body = json.dumps({"state": state, "change": "outcome", "score": 1}).encode()
    rebound = {"Host": "site.example", "Origin": "http://site.example"}
    for headers in ({}, {"Origin": "null"}, {"Origin": "http://127.0.0.1:1"}, rebound):
        client.get("/api/edits", 403, headers, body, id=ID)
    client.get("/", 403, rebound)
    assert query("FROM reviews") == []

    client.edit(ID, "outcome", score=3)
    assert client.edit(ID, "outcome", score=1, state=state, status=409)["outcome"]["score"] == 3
    assert query("SELECT score FROM reviews") == [(3,)]


def test_media_is_of_the_lakes_episodes_and_evidence_is_what_was_sent(server, label, client):
    server.truths[0] = Truth(5, [(0.5, 2), (2, 4)])
    server.intercept = lambda call: sent.append(call)
    sent = []
    label(write_episode("data", 0, 5, cameras=3))
    write_episode("private", 1, 1)
    revision = client.data(ID)["revision"]
    frames = list(jpegs(client.get("/media/frames", id=ID, revision=revision, number=1)))
    thirds = [[read_mark(jpeg, (n / 3, 0, (n + 1) / 3, 1)) for n in range(3)] for jpeg in frames]
    assert thirds == [[Mark(0, frame, camera) for camera in (1, 0, 2)] for frame in range(30, 50)]
    for name in ("private/ep1", str(Path("private/ep1.mp4").absolute()), "data/../private/ep1"):
        for path in ("/media/frames", "/media/thumbnail", "/media/evidence", "/episode"):
            client.get(path, 404, id=name, revision=revision)
    client.get("/static/..%2fserver.py", 404)

    for step, start, end in (
        ("segments", 0, 5),
        ("captions", 2, 4),
        ("outcome", 0, 5),
        ("dense", 1, 2),
    ):
        (shown,) = json.loads(
            client.get("/api/evidence", id=ID, step=step, start_s=start, end_s=end)
        )
        text = "".join(part for part in shown["parts"] if isinstance(part, str))
        (call,) = [call for call in sent if call.text == text]
        assert [answer["text"] for answer in shown["answers"]] == [server.truthful(call)]
        frames = jpegs(client.get("/media/evidence", id=ID, step=step, key=shown["key"]))
        assert list(frames) == [jpeg for _, block in call.blocks for jpeg in block]

    Path("data/ep0/cam_high.mp4").unlink()
    client.data(ID)
    assert b"cam_high.mp4" in client.get("/media/frames", 502, id=ID, revision=revision)


def test_queues_filters_paging_and_the_overview(server, label, client, flora, monkeypatch):
    def answer(call):
        if call.kind == "captions":
            return ["Pour the <b>tea</b>.", "Push 100% of it.", "Push the cup."][call.episode]
        return "?" if (call.kind, call.episode) == ("dense", 2) else None

    assert b"no episodes yet" in client.get("/")
    assert b"no episodes yet" in client.get("/overview")
    server.truths = {0: Truth(2, [(0.5, 1.5)], [(1, 2, 1)]), 1: Truth(2, [(0.5, 1.5)], score=3)}
    server.intercept = answer
    for number in range(3):
        write_episode("data", number, 2)
    label("data", status=3, postprocess=True)
    ids = [f"data/ep{number}" for number in range(3)]
    assert client.listed() == ids
    assert client.listed(queue="checks") == ids[:1]
    assert client.listed(queue="conflicts") == client.listed(search="<B>TEA") == ids[:1]
    assert client.listed(search="%") == client.listed(outcome="partial") == ids[1:2]
    assert client.listed(skill="push") == ids[1:]
    assert client.listed(dataset="' OR true --") == client.listed(queue="uncertain") == []
    assert sorted(client.listed(queue="sample")) == ids
    assert b"<b>tea" not in client.get("/", search="tea")

    client.edit(ids[0], "accept")
    client.edit(ids[1], "caption", 0, caption="Wipe it.")
    client.edit(ids[1], "outcome", score=1)
    assert [client.listed(review=r) for r in ("accepted", "edited", "open")] == [[i] for i in ids]
    assert client.listed(search="wipe", outcome="failure") == ids[1:2]
    assert client.handed(id=ids[0], queue="sample") == ids[2]
    client.edit(ids[2], "delete", 0)
    assert b"<b>33%</b> of actions are right" in client.get("/", queue="sample")
    monkeypatch.setattr("flora_assets.review.episode_list.PAGE", 2)
    assert client.listed(page=2) == client.listed(page=9) == ids[2:]
    assert b"Page 2 of 2" in client.get("/", page=9)
    assert b'"Tidy the table.">Tidy' in client.get("/", search=" TIDY ")

    client.edit(ids[0], "quality", start_s=0, end_s=2, quality=3)
    client.edit(ids[2], "outcome", score=1)
    client.edit(ids[2], "quality", start_s=0, end_s=1, quality=3)
    assert client.listed(queue="conflicts") == ids[1:2], "the last is of partly unknown quality"
    client.edit(ids[0], "undo")

    flora("review", "--html", "overview.html")
    page = Path("overview.html").read_text()
    assert all(text in page for text in ("wipe", "Fault 1.", "parse_failed", "33%"))
    assert re.findall(r'(?:src|<link[^>]* href)="([^"]*)"|<script|url\(', page) == ["data:,"]
