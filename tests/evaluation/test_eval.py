import json
from pathlib import Path

import pytest

from tests.support.painted import write_episode, write_parquet, write_video
from tests.support.truth import Truth

ACTIONS = [(0.5, 2), (2, 5)]


def write_rows(path, rows):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return path


def caption(episode, index):
    return f"Do {index} after {[None, 0][index]} before {[1, None][index]} in episode {episode}."


@pytest.fixture
def scores(flora):
    def run(label, references, *more, status=0):
        arguments = ["eval", label, "--references", references, "--format", "json", *more]
        return flora(*arguments, status=status).json()

    return run


@pytest.fixture
def segments(server, label, rubric):
    for number in range(3):
        server.truths[number] = Truth(6, ACTIONS, [(1, 2, 1)], score=1 + 2 * number)
        write_episode("data", number, 6)
    label("data", "--rubric", rubric, "--model", "first")
    rows = [
        {"episode_id": f"data/ep{n}", "start_s": start, "end_s": end, "caption": caption(n, index)}
        for n in range(3)
        for index, (start, end) in enumerate(ACTIONS)
    ]
    return write_rows("segments.jsonl", rows)


def test_true_labels_score_perfectly_and_chance_does_not(segments, scores, flora, query):
    found = scores("segments", segments, "--gpu-price", 2)
    assert (found["f1@0.5"], found["f1@0.75"], found["intervals"]["f1@0.5"]) == (1, 1, [1, 1])
    assert found["chance"]["f1@0.75"] == 0
    assert found["cost_per_video_hour"] > 0
    found = scores("captions", segments)
    assert (found["joint_f1@0.5"], found["wgo_joint_f1@0.75"], found["judge"]) == (1, 1, "first")

    ids = [{"episode_id": f"data/ep{n}"} for n in range(4)]
    outcomes = [row | {"score": s} for row, s in zip(ids, (1, 3, 5, 5), strict=True)]
    found = scores("outcome", write_rows("outcome.jsonl", outcomes))
    assert (found["mae"], found["kendall_tau_a"], found["unlabeled"]) == (0, 1, ["data/ep3"])
    Path("dense.csv").write_text("episode_id,start_s,end_s,quality\ndata/ep0,0,6,3\ndata/ep0,1,2,1")
    assert scores("dense", "dense.csv")["macro_f1"] == 1
    Path("rubric.csv").write_text(flora("sql", "FROM rubric_rewards", "--format", "csv").out)
    assert scores("rubric", "rubric.csv")["l1"] == 0

    assert "f1@0.5" in flora("eval", "segments", "--references", segments).out
    assert query("SELECT count(DISTINCT evaluation_id), count(*) FROM evaluations") == [(5, 18)]
    Path("other.csv").write_text("episode_id,score\nelsewhere/ep0,1")
    assert "data/ep0" in flora("eval", "outcome", "--references", "other.csv", status=1).err
    Path("frames.csv").write_text("episode_id,start_s,end_s\ndata/ep0,20,50")
    assert "not frames" in flora("eval", "segments", "--references", "frames.csv", status=2).err


def test_two_models_are_compared_on_the_same_episodes(server, segments, scores, label, flora):
    first = scores("segments", segments)
    for truth in server.truths.values():
        truth.actions = ACTIONS[:1]
    Path("data/ep2.mp4").unlink()
    label("data", "--only", "segments", "--model", "second")
    comparison = scores("segments", segments)["comparison"]
    assert (comparison["evaluation_id"], comparison["episodes"]) == (first["evaluation_id"], 2)
    assert comparison["differences"]["f1@0.5"] == pytest.approx([-1 / 3] * 3)
    assert "-0.333" in flora("eval", "segments", "--references", segments).out


def test_the_judge_is_a_role_of_its_own_and_its_fault_is_no_score(server, segments, scores, query):
    server.intercept = lambda call: (
        "maybe" if call.kind == "judge" and "episode 1" in call.text else None
    )
    flags = ["--judge", "strict", "--protocol", "wgo", "--on-reference-intervals"]
    found = scores("captions", segments, *flags, status=3)
    assert (found["wgo_caption_accuracy"], found["chance"]["wgo_caption_accuracy"]) == (1, 0)
    assert (found["episodes"], list(found["failed"])) == (2, ["data/ep1"])
    assert query("SELECT DISTINCT model FROM model_calls WHERE role = 'judge'") == [("strict",)]
    server.take_calls()
    assert scores("captions", segments, *flags, status=3) == found
    assert server.calls == []


def test_real_references_and_their_chance_baselines(server, label, scores, footage):
    server.looks = False
    label(footage / "v30-human-subtasks", footage / "dopamine-subtasks", "--only", "segments")
    found = scores("segments", footage / "v30-human-subtasks")
    assert found["precision@0.5"] * 4 == pytest.approx(found["recall@0.5"] * 10)
    marked = json.loads(
        (footage / "dopamine-subtasks/episode_001/annotated_keyframes.json").read_text()
    )
    rows = [
        {"episode_id": "dopamine-subtasks/episode_001"}
        | {"start_s": row["start_frame_id"] / 30, "end_s": row["end_frame_id"] / 30}
        for row in marked
    ]
    chance = scores("segments", write_rows("dopamine.jsonl", rows))["chance"]
    assert (chance["f1@0.5"], chance["f1@0.75"]) == pytest.approx((0.81, 0.22), abs=0.005)


@pytest.fixture
def benchmark(server, flora):
    def run(name):
        return flora("benchmark", name, "copy", "--server", server.url, "--format", "json").json()

    for number in range(3):
        server.truths[number] = Truth(6, ACTIONS, score=1 + 2 * number)
    return run


def test_wgo_bench(benchmark):
    rows = [
        {
            "id": name,
            "video": write_video("clip.mp4", n, 60).read_bytes(),
            "instruction": "Tidy.",
            "segments": [
                {"start_sec": start, "end_sec": end, "subtask": caption(n, index)}
                for index, (start, end) in enumerate(ACTIONS if n else [(0.5, 5)])
            ],
        }
        for n, name in enumerate(["homer_12", "galaxea_1", "galaxea_2"])
    ]
    write_parquet("copy/data/test.parquet", rows)
    found = benchmark("wgo-bench")
    assert found["segments"]["wgo_f1@0.75"] == pytest.approx(8 / 11)
    assert found["segments"]["subset_means"]["wgo_f1@0.75"] == 0.5
    assert found["captions"]["wgo_joint_f1@0.75"] == pytest.approx(8 / 11)
    assert found["captions_on_reference_intervals"]["wgo_caption_accuracy"] == 0.8


def test_roborewardbench_shows_no_model_a_file_name(server, benchmark):
    rows = [
        {"file_name": f"bridge/{n}_score_5.mp4", "task": "Tidy.", "reward": 5} for n in range(3)
    ]
    for n, row in enumerate(rows):
        write_video(f"copy/test/{row['file_name']}", n, 10)
    write_rows("copy/test/metadata.jsonl", [*rows, rows[2] | {"task": "Wave.", "reward": 1}])
    assert benchmark("roborewardbench")["outcome"]["mae"] == (4 + 2 + 0 + 4) / 4
    assert not any("score_5" in call.text for call in server.calls)


def test_robometer(benchmark, server, flora):
    rows = [
        {"id": f"x{n}", "task": "Tidy.", "frames": f"videos/{n}.mp4", "data_source": "lab"}
        | {"quality_label": quality, "partial_success": None}
        for n, quality in enumerate(["suboptimal", "failure", "successful"])
    ]
    for n in range(3):
        write_video(f"copy/videos/{n}.mp4", n, 10)
    write_parquet("copy/data/eval.parquet", rows)
    assert benchmark("robometer")["outcome"]["kendall_tau_a"] == pytest.approx(1 / 3)
    assert "schema" in flora("benchmark", "wgo-bench", "copy", "--server", server.url, status=2).err
