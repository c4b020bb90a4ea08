"""Comparing groups of episodes, and sorting their failures."""

from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pytest

from flora_assets import Flora
from flora_assets.config.taxonomy import Taxonomy
from flora_assets.curation.failure_modes import FailureReader
from flora_assets.evaluation import rates
from flora_assets.evaluation.compare import compare
from tests.support.painted import write_episode
from tests.support.truth import Truth


def compared(*rows, by="policy", names=(), judged="imported_score", unused="reviewed_score"):
    """Each row is a policy, a task, the model's score, a person's, and how many are like that."""
    columns = {"policy": str, "task": str, "model_score": int, judged: int}
    frame = pl.DataFrame([row[:4] for row in rows for _ in range(row[4])], columns, orient="row")
    views = duckdb.connect()
    views.register("given", frame.with_row_index())
    views.execute(f"""
        CREATE VIEW outcomes AS SELECT *, index::TEXT AS episode_id, episode_id AS revision,
            'd' AS dataset, NULL::INT AS {unused}, 'm' AS model, 'ok' AS status,
            if(model_score IS NULL AND task = 'lost', 'parse_failed',
               if(task = 'still', 'held', NULL)) AS outcome_status
        FROM given;
        CREATE VIEW motion AS SELECT episode_id, 'signals' AS measured_from,
            if(outcome_status = 'held', NULL, 0) AS active_start_s,
            if(model_score = 1, [1, 2], []) AS takeovers
        FROM outcomes;
        CREATE VIEW episodes AS SELECT '{{"Model": "pi"}}'::JSON AS metadata;
        CREATE VIEW failure_modes AS SELECT '' AS episode_id, '' AS mode
    """)
    return compare(views, by, names)


def test_six_rollouts_each_prove_nothing():
    rows = [("a", "t", 5, None, 3), ("a", "t", 1, None, 3), ("b", "t", 5, None, 5)]
    result = compared(
        *rows, ("b", "t", 1, None, 1), ("b", "lost", None, None, 2), ("b", "t", None, None, 1)
    )
    a, b = result.groups
    assert (a["low"], a["high"]) == pytest.approx((0.188, 0.812), abs=1e-3)
    assert (b["episodes"], b["failed"], b["missing"]) == (6, 2, 1)
    assert result.difference["low"] < 0 < result.difference["estimate"] == pytest.approx(1 / 3)
    # A textbook power calculation gives about 30 of each in all.
    assert 12 <= result.difference["more_rollouts"] <= 35
    assert "do not show that b differs from a" in result.conclusion
    assert "the model's opinion" in result.notes[0]


@pytest.mark.parametrize("judged", [0, 2, 5])
def test_a_rollout_in_which_the_arm_never_moves_is_a_failure(judged):
    rows = [
        ("b", "t", 5, 5, judged),
        ("b", "t", 5, None, 5 - judged),
        ("b", "still", None, None, 5),
    ]
    (group,) = compared(*rows).groups
    assert (group["rate"], group["never_moved"], group["failed"]) == (pytest.approx(0.5), 5, 0)


def test_other_missing_outcomes_give_a_range_and_takeovers_are_counted():
    rows = [("a", "t", 5, None, 4), ("a", "t", 1, None, 8), ("b", "t", 5, None, 4)]
    result = compared(*rows, ("b", "lost", None, None, 8))
    assert result.conclusion.startswith("The outcome is missing for 0% of a's rollouts and 67%")
    a, b = result.groups
    assert (b["lowest"], b["highest"]) == pytest.approx((1 / 3, 1))
    assert (a["takeovers"], a["taken_over"], b["takeovers"]) == (16, 8, 0)
    assert compared(*rows).conclusion.startswith("b succeeds more often")


def test_a_column_that_hides_a_metadata_key_is_pointed_out():
    rows = [("a", "t", 5, None, 4)]
    assert "--by metadata.model" in compared(*rows, by="model").notes[-1]
    assert "metadata" not in compared(*rows).notes[-1]


def test_an_easier_mix_of_tasks_does_not_win():
    counts = {("a", "easy"): (57, 3), ("a", "hard"): (120, 120), ("b", "easy"): (192, 48)}
    counts |= {("b", "hard"): (18, 42), ("b", "only b"): (50, 0)}
    rows = [
        (*key, s, None, n)
        for key, pair in counts.items()
        for s, n in zip((5, 1), pair, strict=True)
    ]
    result = compared(*rows)
    assert result.groups[1]["rate"] > result.groups[0]["rate"]
    assert result.difference["estimate"] == pytest.approx(-0.175)
    assert "b succeeds less often than a" in result.conclusion
    assert "leaves out 50 episodes" in result.conclusion
    assert compared(*rows, names=["B", "A"]).difference["estimate"] == pytest.approx(0.175)


def test_peoples_verdicts_correct_a_model_that_flatters_one_policy():
    rows = [(policy, "t", 1, judged, n) for policy in "ab" for judged, n in ((None, 80), (1, 20))]
    rows += [("a", "t", 5, None, 80), ("a", "t", 5, 5, 20)]
    rows += [("b", "t", 5, None, 160), ("b", "t", 5, 5, 30), ("b", "t", 5, 1, 10)]
    result = compared(*rows)
    assert result.basis == "corrected"
    assert [group["rate"] for group in result.groups] == pytest.approx([0.5, 0.5])
    assert result.groups[1]["model_rate"] == pytest.approx(2 / 3)


def test_reviews_of_chosen_episodes_are_no_sample():
    rows = [(p, "t", s, None, n) for p, s, n in (("a", 5, 250), ("b", 5, 400), ("a", 1, 245))]
    rows += [("b", "t", 1, None, 95), ("a", "t", 1, 1, 5), ("b", "t", 1, 1, 5)]
    result = compared(*rows, judged="reviewed_score", unused="imported_score")
    assert (result.basis, result.difference["low"] > 0.2) == ("model", True)
    assert "leaves out 10 reviewed outcomes" in result.notes[1]


def test_different_judges_and_spellings_are_pointed_out():
    rows = ("a", "t", None, 1, 20), ("b", "t", 5, None, 20), ("A", "t", 5, None, 1)
    result = compared(*rows, names=["a", "b"])
    assert result.conclusion.startswith("People judged 100% of a and 0% of b")
    assert "Left out the policy A" in " ".join(result.notes)


@pytest.mark.parametrize(("episodes", "judged"), [(1000, 100), (200, 20)])
def test_the_corrected_interval_covers_the_truth(episodes, judged):
    """The judge errs on 10% of a's rollouts and 20% of b's. Run with -s for the figures."""
    random, weights = np.random.default_rng(0), np.ones(episodes)
    truths, covered, widths = (0.6, 0.7, 0.1), np.zeros((3, 3)), np.zeros(3)
    for _ in range(1000):
        by_policy = []
        for rate, error in ((0.6, 0.1), (0.7, 0.2)):
            true = (random.random(episodes) < rate).astype(float)
            model = np.where(random.random(episodes) < error, 1 - true, true)
            people = np.where(np.arange(episodes) < judged, true, np.nan)
            plain = [rates.plain_rate(each, weights) for each in (model, people)]
            by_policy.append([rates.corrected_rate(model, people, weights), *plain])
        for method, (a, b) in enumerate(zip(*by_policy, strict=True)):
            estimates = a, b, rates.difference(a, b)
            covered[method] += [
                e.low <= t <= e.high for e, t in zip(estimates, truths, strict=True)
            ]
            widths[method] += estimates[2].high - estimates[2].low
    print("\nCoverage of a, b and b - a: corrected, model alone, sample alone\n", covered / 1000)
    print(f"Narrower than the sample alone by {1 - widths[0] / widths[2]:.0%}")
    assert covered[0].min() >= 930 > covered[1].min()
    assert widths[0] < 0.9 * widths[2]


@pytest.mark.parametrize(
    ("rationale", "modes"),
    [
        ("The cup slipped, then fell off the table.", ["drop", "slip"]),
        ("The gripper fails to grasp the lid and knocks it over", ["collision", "missed grasp"]),
        ("It doesn't drop the cup, but hesitates.", ["hesitation"]),
        ("It didn't pick up the cup.", ["missed grasp"]),
        ("It picks up the wrong cup without any collision", ["wrong object"]),
        ("No drops, slips, or collisions occur.", ["unmapped"]),
        ("It nearly drops the cup, and falls short of the tray.", ["unfinished"]),
        ("It pushes instead of pulling. One screw is missing.", ["unmapped"]),
        ("It did not successfully grasp the lid", ["missed grasp"]),
        ("It never grasps the lid, and failed to complete", ["missed grasp", "unfinished"]),
        ("It fills the wrong bowl.", ["wrong object"]),
        ("The lid is in the wrong place.", ["misplacement"]),
        ("The arm scratched the hob.", ["damage"]),
        ("The white mission patch is odd.", ["unmapped"]),
    ],
)
def test_rationales_are_sorted_into_failure_modes(rationale, modes):
    assert FailureReader(Taxonomy(failures={"damage": "scratch"})).read(rationale) == modes


@pytest.mark.slow
def test_the_command_the_queries_and_the_overview(server, flora, label, query):
    rows = ["episode_id,policy,recorded_at"]
    for number in range(4):
        write_episode("data", number, 3)
        rows.append(f"ep{number},{'<a>' if number < 2 else 'b'},2026-12-{10 + 4 * number}")
    server.truths = {0: Truth(3, [(0.5, 2)], [(1, 2, 1)], score=1)}
    server.intercept = lambda call: (
        server.truthful(call).replace("Fault 1.", "The cup slips.")
        if call.kind == "dense"
        else None
    )
    label("data", "--only", "outcome,dense", postprocess=True)
    Path("m.csv").write_text("\n".join(rows))
    flora("import", "metadata", "m.csv")
    result = flora("compare", "--by", "Policy", "<a>", "b", "--format", "json").json()
    assert [(group["name"], group["rate"]) for group in result["groups"]] == [
        ("<a>", 0.5),
        ("b", 1),
    ]
    assert result["groups"][0]["failure_modes"] == [
        {"mode": "slip", "episodes": 1, "examples": ["data/ep0"]}
    ]
    assert "2026-W51" in flora("compare", "--by", "week").out
    assert "only <a>, b" in flora("compare", "c", status=2).err
    first = Flora().sql("success_by_policy").pl().row(0, named=True)
    assert (first["low"], first["high"]) == (0.095, 0.905)
    assert Flora().sql("search", set={"text": "slip"}).pl()["label"].to_list() == ["dense"]
    assert Flora().sql("what_went_wrong").pl()["mode"].to_list() == ["slip"]
    page = Flora().review(html="overview.html").read_text()
    assert all(text in page for text in ("&lt;a&gt;", "2026-W52", "/episode?id=data%2Fep0"))
