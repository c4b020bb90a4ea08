"""Each suite passes a sound batch, and fails a broken one, an empty one and an all-null one."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import polars as pl
import pytest

from flora_assets.config.checks import CheckSettings
from flora_assets.config.rubric import Rubric
from flora_assets.labels.batch_labels import BatchLabels
from flora_assets.labels.checks import Suite, between
from flora_assets.labels.registry import LABELS
from flora_assets.lake.tables import EPISODES
from flora_assets.pipeline.checks import nothing_to_check, run_suite
from flora_assets.quality.catalog import all_checks
from flora_assets.quality.validation import validate
from tests.support.builders import spec

IDS = [f"data/{number}" for number in range(4)]
SUITES = {(check.asset, check.name): check for check in all_checks() if check.name != "drift"}
CAMERA = {"black_share": 0.0, "frozen_share": 0.0}
MOTION = {"measured_from": "signals", "active_start_s": 0.0, "grips": 1}
RUBRIC = Rubric(name="r", steps=[{"action": "Do", "grading": [{"label": "Done", "points": 1}]}])
NEED_SIGNALS = (
    "arm_moves",
    "signals",
    "hands_against_grips",
    "success_against_grips",
    "outcome_against_source",
)
FAILED = {"status": "parse_failed"}


def actions(count, length):
    return [
        {"segment_id": str(n), "start_s": n * 20 / count, "end_s": n * 20 / count + length}
        for n in range(count)
    ]


def captions(*texts):
    return [{"segment_id": str(n), "caption": texts[n % len(texts)]} for n in range(5)]


def runs(*rows):
    return [{"start_s": a, "end_s": b, "quality": q, "progress_end": 0.5} for a, b, q in rows]


SOUND = {
    "episodes": [{"duration_s": 20.0}],
    "grips": [{"start_s": 2, "end_s": 6, "hand": "left", "open_start": False, "open_end": False}],
    "motion": [MOTION | {"cameras": [CAMERA, CAMERA]}],
    "segments": actions(5, 2),
    "captions": captions("Lift the cup with your left hand.", "把杯子放在托盘上", "Move it."),
    "outcome": [{"score": 5, "reward": 1.0}],
    "dense": runs((0, 5, 1), (5, 20, 3)),
    "answers": [{"question": "q", "value": "true"}],
    "action_answers": [{"question": "q", "segment_id": str(n), "value": "1"} for n in range(5)],
    "rubric": [{"rubric": "r", "step_scores": [1.0], "total": 1.0}],
}


def batch(broken=1, **changed):
    """The first `broken` episodes have the changed rows."""

    def rows(name):
        return [
            {"episode_id": episode_id, "status": "ok"} | row
            for index, episode_id in enumerate(IDS)
            for row in (changed.get(name, SOUND[name]) if index < broken else SOUND[name])
        ]

    episodes = EPISODES.frame(rows("episodes")).with_columns(
        task=pl.lit("Pick up the cup."), metadata=pl.lit('{"success": true}')
    )
    tables = {name: label.table.frame(rows(name)) for name, label in LABELS.items()}
    specs = [spec(name).with_variant({"name": "q"}) for name in ("answers", "action_answers")]
    return BatchLabels(episodes, tables, [*specs, spec("rubric").with_variant(RUBRIC.to_variant())])


def cameras(main=(), other=()):
    return [MOTION | {"cameras": [CAMERA | dict(main), CAMERA | dict(other)]}]


def test_a_sound_batch_passes():
    assert {run_suite(check, batch(), CheckSettings()).status for check in SUITES.values()} == {
        "passed"
    }


@pytest.mark.parametrize(
    ("asset", "name", "changed", "fault"),
    [
        ("episodes", "invariants", [{"duration_s": 0.0}], "no length"),
        ("episodes", "main_camera", cameras({"black_share": 0.3}), "black"),
        ("episodes", "main_camera", cameras({"frozen_share": 0.6}), "frozen"),
        ("episodes", "other_cameras", cameras(other={"frozen_share": 1.0}), "frozen"),
        ("motion", "arm_moves", [MOTION | {"active_start_s": None}], "never moves"),
        ("motion", "signals", [MOTION | {"nan_share": 0.1}], "values are missing"),
        ("segments", "invariants", actions(5, 5), "outside"),
        ("segments", "invariants", actions(1, 2) * 2, "twice"),
        ("segments", "over_segmentation", actions(21, 0.9), "60 actions a minute"),
        ("segments", "over_segmentation", actions(5, 0.4), "under 0.5 s"),
        ("captions", "invariants", captions("Lift it.")[:4], "missing"),
        ("captions", "invariants", captions("Lift\nit."), "one line"),
        ("captions", "repeated_captions", captions("Lift it.", "lift it."), "alike"),
        ("captions", "degenerate_captions", captions("Cup."), "under 2 words"),
        ("captions", "degenerate_captions", captions("Lift the the the the the."), "loops"),
        ("captions", "degenerate_captions", captions("TARGET, the action."), "echoes"),
        ("outcome_rewards", "invariants", [{"score": 6}], "1 to 5"),
        ("outcome_rewards", "invariants", [], "score is missing"),
        ("outcome_rewards", "invariants", [{"score": 1, "probabilities": [0.5]}], "disagree"),
        ("dense_rewards", "invariants", runs((0, 5, 3), (6, 20, 3)), "tile"),
        ("outcome_rewards", "outcome_against_source", [{"score": 2}], "the source's own"),
        ("answers", "invariants", [], "a row is missing"),
        ("dense_rewards", "invariants", runs((0, 19, 3)), "tile"),
        ("dense_rewards", "invariants", [runs((0, 20, 3))[0] | FAILED], "stands on a failure"),
        ("rubric_rewards", "invariants", [SOUND["rubric"][0] | {"total": 0.5}], "add up"),
    ],
)
def test_an_episodes_fault_blames_that_episode(asset, name, changed, fault):
    labels = batch(**{"motion" if "camera" in name else asset.removesuffix("_rewards"): changed})
    finding = run_suite(SUITES[asset, name], labels, CheckSettings())
    assert (finding.status, finding.episode_ids) == ("failed", IDS[:1])
    assert fault in finding.message


def test_a_success_may_not_end_in_failure():
    check, ends_badly = SUITES["outcome_rewards", "outcome_against_dense"], runs((0, 20, 1))
    assert run_suite(check, batch(dense=ends_badly), CheckSettings()).episode_ids == IDS[:1]
    assert (
        run_suite(check, batch(dense=ends_badly, outcome=[{"score": 2}]), CheckSettings()).status
        == "passed"
    )
    unknown = [runs((0, 20, None))[0] | FAILED]
    assert run_suite(check, batch(dense=unknown), CheckSettings()).status == "passed"


@pytest.mark.parametrize(
    ("label", "rows"),
    [
        ("segments", [FAILED | {"unknown_start_s": 0, "unknown_end_s": 20}]),
        ("captions", [row | FAILED for row in captions(None)]),
        ("outcome", [FAILED]),
        ("dense", [runs((0, 20, None))[0] | FAILED]),
        ("rubric", [FAILED | {"rubric": "r"}]),
    ],
)
def test_a_failure_rate_blames_the_batch_and_allows_one_episode(label, rows):
    check = SUITES[LABELS[label].table.name, "parse_failures"]
    assert run_suite(check, batch(1, **{label: rows}), CheckSettings()).status == "passed"
    finding = run_suite(check, batch(2, **{label: rows}), CheckSettings())
    assert (finding.status, finding.episode_ids) == ("failed", None)
    assert "50% failed" in finding.message
    assert (
        run_suite(check, batch(2, **{label: rows}), CheckSettings(max_failed_share=0.5)).status
        == "passed"
    )


def emptied(frame):
    return frame.clear()


def nulled(frame):
    keys = [
        name for name in ("episode_id", "segment_id", "rubric", "question", "task") if name in frame
    ]
    return frame.with_columns(pl.when(False).then(pl.exclude(keys)).name.keep())


@pytest.mark.parametrize("spoil", [emptied, nulled])
@pytest.mark.parametrize("check", SUITES.values(), ids=lambda check: f"{check.asset} {check.name}")
def test_no_suite_passes_on_an_empty_or_all_null_table(check, spoil):
    sound = batch()
    if reads := check.reads or (["motion"] if "camera" in check.name else []):
        spoilt = {reads[0]: spoil(sound.tables[reads[0]])}
        labels = replace(sound, tables=sound.tables | spoilt)
    else:  # The batch's members remain, with nothing read about them.
        read = spoil(sound.episodes.drop("task"))
        members = sound.episodes.select("episode_id", "task")
        labels = replace(sound, episodes=members.join(read, "episode_id", "left"))
    assert nothing_to_check(check, labels) is None
    expected = "not_applicable" if check.name in NEED_SIGNALS else "failed"
    assert run_suite(check, labels, CheckSettings()).status == expected


def test_suites_in_several_threads_each_judge_their_own_rows():
    def at_fault(number):
        frame = pl.DataFrame({"episode_id": IDS, "x": [int(id_ == IDS[number]) for id_ in IDS]})
        return validate(Suite(frame, [between("x", 0, 0, "out")])).episode_ids

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(at_fault, range(4))) == [[id_] for id_ in IDS]
