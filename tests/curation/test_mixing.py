"""Selection on a long-tailed pool of made-up clips. `pytest -s` prints the figures."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from flora_assets.catalog.tables import all_tables
from flora_assets.catalog.views import connect
from flora_assets.config.recipe import SHIPPED, Recipe, read_recipes
from flora_assets.curation.manifests import publish
from flora_assets.curation.mixture import mix
from flora_assets.curation.variety import by_variety
from flora_assets.errors import FloraError, InfeasibleError, UsageError
from flora_assets.evaluation.cost import coverage
from tests.support.synthetic import long_tail, synthetic_lake

HOURS = (pl.col("end_s") - pl.col("start_s")) / 3600


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    return synthetic_lake(tmp_path_factory.mktemp("lake"), 20_000)


@pytest.fixture(scope="module")
def pool(lake):
    return connect(lake).sql("FROM clips ORDER BY segment_id").pl()


@pytest.fixture
def mixed(lake, pool):
    def run(**recipe):
        with mix(lake, Recipe(**{"name": "test"} | recipe), lake.versions(all_tables())) as mixture:
            rows = pl.concat(mixture.rows())
        return pool.join(rows.select("segment_id", "weight", "split"), "segment_id")

    return run


def shares(rows, by="skill"):
    hours = rows.group_by(by).agg(
        hours=(HOURS * (pl.col("weight") if "weight" in rows else 1)).sum()
    )
    return dict(
        hours.select(by, pl.col("hours") / pl.sum("hours")).sort("hours", descending=True).rows()
    )


@pytest.mark.parametrize(
    "budget", [{}, {"hours": 2}, {"hours": 0.2}, {"hours": 9, "max_repeats": 5}]
)
def test_shares_land_within_two_points_of_their_targets(mixed, budget):
    targets = {"skill0": 0.1, "Skill5": 0.25, "skill3": 0.3}
    rows = mixed(targets=targets, **budget)
    for skill, target in targets.items():
        assert shares(rows)[skill.lower()] == pytest.approx(target, abs=0.02)
    assert rows["weight"].max() <= budget.get("max_repeats", 1 if budget else 4)
    if budget:
        assert rows.select((HOURS * pl.col("weight")).sum()).item() == pytest.approx(
            budget["hours"], rel=0.01
        )


def test_cells_of_several_columns_and_a_share_for_recoveries(mixed):
    rows = mixed(
        balance=["skill", "embodiment"], targets={"skill1/robot2": 0.2}, recovery=0.2, hours=2
    )
    cells = shares(rows.with_columns(cell=pl.format("{}/{}", "skill", "embodiment")), "cell")
    assert cells["skill1/robot2"] == pytest.approx(0.2, abs=0.02)
    assert shares(rows, "is_recovery")[True] == pytest.approx(0.2, abs=0.02)


def test_the_default_shares_are_the_square_roots_of_the_hours(mixed, pool):
    roots = {skill: share**0.5 for skill, share in shares(pool).items()}
    wanted = {skill: root / sum(roots.values()) for skill, root in roots.items()}
    assert shares(mixed(max_repeats=10)) == pytest.approx(wanted, abs=1e-4)
    assert mixed(temperature=1)["weight"].unique().to_list() == [1]


def test_a_long_tail_is_lifted_in_order_and_more_objects_are_covered(mixed, pool):
    rows, before = mixed(hours=2), shares(pool)
    after, order = shares(rows), list(before)
    drawn = [
        pool.sample(fraction=1, shuffle=True, seed=n).filter(HOURS.cum_sum() <= 2)
        for n in range(20)
    ]
    at_random = [sample["object"].n_unique() for sample in drawn]
    print(
        [f"{before[s]:.1%} to {after[s]:.1%}" for s in (order[0], order[-1])],
        pool.select(HOURS.sum()).item(),
    )
    print(rows["object"].n_unique(), np.mean(at_random), max(at_random), pool["object"].n_unique())
    assert list(after) == order
    assert after[order[-1]] > 2 * before[order[-1]]
    assert rows["object"].n_unique() > 1.5 * max(at_random)


def test_stepwise_choice_is_as_good_as_one_at_a_time():
    chance = np.random.default_rng(0)
    items = pl.DataFrame({group: long_tail(chance, 300, 40) for group in "abc"}).with_columns(
        hours=1
    )
    pool, greedy = items.drop("hours").rows(), []
    for _ in range(25):
        left = (n for n in range(300) if n not in greedy)
        greedy.append(max(left, key=lambda n: coverage([pool[i] for i in [*greedy, n]], pool)))
    order = by_variety(items, list("abc"), 300)
    assert sorted(order) == list(range(300))
    ours, best = (coverage([pool[n] for n in rows], pool) for rows in (order[:25], greedy))
    assert ours == pytest.approx(best, rel=0.01)


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        (
            {"hours": 10, "targets": {"skill11": 0.5}},
            r"cell skill11 is short: it needs 5 h and can give 0\.\d+ h",
        ),
        ({"targets": {"skil1": 0.5}}, r"cell skil1 is short: it needs 50% .*did you mean skill1"),
        ({"hours": 100}, "short: they need 100 h and can give 2.* h, skill11"),
        ({"hours": 10, "recovery": 0.5}, "recovery clips are short"),
        ({"where": "not is_recovery", "recovery": 0.1}, "recovery clips are short"),
        ({"where": "score > 5"}, r"every clip is out \(20,000: not \(score > 5\)"),
        ({"hours": 1e-5}, "less than one of its clips"),
    ],
)
def test_an_infeasible_recipe_says_what_is_short(mixed, recipe, message):
    with pytest.raises(InfeasibleError, match=message):
        mixed(**recipe)


@pytest.mark.parametrize(
    "where", ["worst_quality != 1", "NOT worst_quality = 1", "worst_quality IN (2, 3) -- good"]
)
def test_unknown_quality_passes_no_filter(mixed, where):
    assert set(mixed(where=where)["worst_quality"]) == {2, 3}


@pytest.mark.parametrize(
    "where",
    [
        "skill LIKE 'skill1%' AND duration_s BETWEEN 2 AND 5",
        "regexp_matches(lower(caption), '{do}|object1') OR metadata ->> 'policy' = '$seed; it''s'",
        "CASE WHEN score = 5 THEN reward > 0.5 ELSE coalesce(is_recovery, false) END",
        "split_part(episode_id, '/', 1) IN ('site0') AND if(hand IS NULL, true, false)",
    ],
)
def test_a_condition_selects_what_it_would_in_sql(mixed, lake, where):
    expected = connect(lake).sql(f"SELECT count(*) FROM clips WHERE {where}").fetchall()[0][0]
    assert mixed(where=where).height == expected > 0


@pytest.mark.parametrize(
    "where",
    [
        "true; COPY clips TO 'leak.csv'",
        "true; SELECT 1",
        "true) OR (true",
        "true UNION SELECT 1",
        "true LIMIT 1",
        "true QUALIFY row_number() OVER () = 1",
        "episode_id IN (SELECT episode_id FROM holds)",
        "EXISTS (FROM read_text('leak.csv'))",
        "random() < 0.5",
        "recorded_at < now()",
        "recorded_at < current_date",
        "count(*) > 1",
        "score",
        "scor = 5",
        "caption::INT > 1",
        "(" * 3000 + "true" + ")" * 3000 + ")",
    ],
    ids=lambda where: where[:30],
)
def test_a_condition_can_do_nothing_but_filter(mixed, where):
    with pytest.raises(UsageError, match="The recipe test: where: "):
        mixed(where=where)
    assert not Path("leak.csv").exists()


def test_whole_episodes(mixed):
    rows = mixed(
        unit="episodes", where="worst_quality >= 2", hours=1, balance="embodiment", temperature=100
    )
    assert rows.group_by("episode_id").len()["len"].unique().to_list() == [10]
    assert list(shares(rows, "embodiment").values()) == pytest.approx([1 / 3] * 3, abs=0.02)


def test_the_shipped_recipes_can_be_met(mixed):
    paths = (str(path) for name, path in SHIPPED.items() if name != "corrections")  # No takeovers.
    for recipe in read_recipes(paths):
        assert mixed(**recipe.model_dump()).height > 1000


def test_splits_stay_put_and_a_manifest_repeats_as_data_grows(query):
    lake, recipe = synthetic_lake("flora-lake", 5000), Recipe(name="set", validation=0.2, hours=3)
    first = publish(lake, recipe)
    rows = first.rows().collect()
    assert publish(lake, recipe).title == "set@1"
    synthetic_lake("flora-lake", 5000, first_episode=500)
    later = publish(lake, recipe).rows().collect()
    both = pl.concat([rows, later]).group_by("revision").agg(pl.col("split").unique())
    assert set(both["split"].list.len()) == {1}
    assert (both["split"].list.first() == "validation").mean() == pytest.approx(0.2, abs=0.04)
    assert query("SELECT DISTINCT version, manifest_id FROM training_manifests") == [
        (2, later["manifest_id"][0])
    ]
    assert first.rows().collect().equals(rows)
    again = publish(lake, recipe, json.loads(first.summary["table_versions"]))
    assert (again.title, again.summary["manifest_id"]) == ("set@3", first.summary["manifest_id"])
    assert again.rows().collect().equals(rows)


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_text("cut off")])
def test_a_damaged_file_of_clips_stops_the_mixture_and_does_not_shrink_it(damage):
    lake = synthetic_lake("damaged", 12_000)
    damage(max(Path("damaged/clips").glob("*.parquet")))
    with pytest.raises(FloraError, match="Cannot read the clips"):
        publish(lake, Recipe(name="all"))
    assert connect(lake).sql("FROM mixtures").fetchall() == []
