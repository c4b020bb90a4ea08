"""The whole pipeline against a server that answers from the frames it is sent."""

from pathlib import Path

import pytest

from tests.support.painted import CAMERAS, write_episode, write_lerobot_v3
from tests.support.truth import Truth, f1, two_handed

pytestmark = pytest.mark.whole_run

TRUTHS = {
    # Concurrent actions, one over four windows, and a pair that both fill a seam.
    0: Truth(
        64,
        [(1, 4.5), (3, 39), (6, 9), (11.5, 12.6), (15, 21), (41, 55.5), (44, 52), (57, 63.5)],
        [(5, 7, 1), (9, 12, 2), (19, 21, 1), (60, 64, 2)],
        score=2,
    ),
    1: Truth(3, [(0.5, 2.5)]),
    2: Truth(14),
}

REAL_SETS = [
    *("dopamine-subtasks", "robochallenge-prm", "v20-groot-picknplace", "v21-g1-bottle-subset"),
    *("v30-bridge", "v30-droid-partial", "v30-human-subtasks", "v30-packed-metaonly"),
    *("v30-robomind-franka", "v30-robomind-ur"),
]


def predicted(query, episode_id):
    return query(f"SELECT start_s, end_s FROM segments WHERE episode_id = '{episode_id}'")


@pytest.mark.parametrize(
    ("cameras", "settings"),
    [
        pytest.param(3, "", id="three cameras"),
        pytest.param(1, '[segments]\nprofile = "long"', id="long windows", marks=pytest.mark.slow),
        pytest.param(1, '[models]\ntransport = "images"', id="images", marks=pytest.mark.slow),
    ],
)
@pytest.mark.quick
def test_the_truth_comes_back(server, label, query, rubric, cameras, settings):
    Path("flora.toml").write_text(settings)
    server.truths = TRUTHS
    for number, truth in TRUTHS.items():
        write_episode("data", number, truth.duration, cameras=cameras)
    label("data", "--rubric", rubric)

    assert f1([(predicted(query, f"data/ep{n}"), t.actions) for n, t in TRUTHS.items()], 0.9) == 1
    captions = query(
        "SELECT caption FROM segments JOIN captions USING (episode_id, segment_id) "
        "ORDER BY episode_id, start_s"
    )
    context = [(None, 2), (None, 5), (0, 3), (2, 4), (3, 5), (1, 7), (1, 7), (5, None)]
    assert [caption for (caption,) in captions] == [
        *(f"Do {i} after {a} before {b} in episode 0." for i, (a, b) in enumerate(context)),
        "Do 0 after None before None in episode 1.",
    ]
    for number, truth in TRUTHS.items():
        runs = query(
            f"FROM dense_rewards SELECT start_s, end_s, quality, rationale "
            f"WHERE episode_id = 'data/ep{number}'"
        )
        for time in (second + 0.5 for second in range(truth.duration)):
            quality = truth.quality_at(time)
            expected = (quality, f"Fault {quality}." if quality < 3 else None)
            assert [run[2:] for run in runs if run[0] <= time < run[1]] == [expected]
    rewards = query(
        "SELECT score, round(reward, 6), total FROM outcome_rewards "
        "JOIN rubric_rewards USING (episode_id) ORDER BY episode_id"
    )
    assert rewards == [(2, 0.2, 0), (5, 0.95, 1), (5, 0.95, 1)]
    no_actions = query("SELECT episode_id FROM label_status WHERE status = 'no_actions'")
    assert no_actions == [("data/ep2",)]


@pytest.mark.slow
def test_jitter_and_lost_flags_cost_little(server, label, query):
    server.truths = {number: two_handed(number) for number in range(20)}
    server.noise = {"jitter": 0.15, "lost_flags": 0.1}
    for number in server.truths:
        write_episode("data", number, 60)
    label("data", "--only", "segments")
    pairs = [(predicted(query, f"data/ep{n}"), t.actions) for n, t in server.truths.items()]
    assert f1(pairs, 0.75) >= 0.96
    assert f1(pairs, 0.99) < 0.5, "the noise did not reach the labels"


def test_packed_episodes_get_their_own_labels(server, label, query):
    server.truths = {n: Truth(2 + n, [(0.5, 1.5 + n)], score=n + 1) for n in range(5)}
    write_lerobot_v3("packed", [20, 30, 40, 50, 60])
    label("packed")
    assert query(
        "SELECT episode_id, task, duration_s, end_s, score, cameras FROM episodes "
        "JOIN segments USING (episode_id) JOIN outcome_rewards USING (episode_id) ORDER BY 1"
    ) == [
        (
            f"packed/{n}",
            f"Task {n % 3}",
            2 + n,
            1.5 + n,
            n + 1,
            [f"observation.images.{CAMERAS[0]}"],
        )
        for n in range(5)
    ]


@pytest.mark.slow
def test_real_footage_is_labeled(server, flora, query, footage, rubric):
    server.looks = False
    sources = [footage / name for name in REAL_SETS]
    run = flora(
        "label",
        "--no-postprocess",
        *sources,
        "--server",
        server.url,
        "--task",
        "Tidy up.",
        "--rubric",
        rubric,
    )
    assert "v21-g1-bottle-subset: 97 episodes missing (no video yet): 0, 3, 5-99\n" in run.out
    assert "v30-packed-metaonly: 3 episodes missing (no video yet): 0-2\n" in run.out
    assert query("SELECT status, count(*) FROM label_status GROUP BY 1") == [("ok", 16 * 5)]
    tasks = dict(query("SELECT episode_id, task FROM episodes"))
    assert tasks["v20-groot-picknplace/1"].startswith("pick the ketchup")
    assert tasks["v30-human-subtasks/0"].startswith("Assemble a small wooden object")
    assert tasks["v30-robomind-ur/0"] == "place the bread in the basket"
    assert tasks["v30-droid-partial/0"] == "Tidy up."
    assert {"dopamine-subtasks/episode_001", "robochallenge-prm/Fold dishcloth/episode"} < set(
        tasks
    )
