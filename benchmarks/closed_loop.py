"""Whether Flora's training sets make better policies, in simulation.

Flora gets ten marked episodes, and runs only by its commands. `SIMULATED` names a folder in which
to keep the recordings, `TASKS` other Meta-World tasks, and `PLOT` an SVG file to draw.
"""

import json
import os
import tomllib
from contextlib import chdir
from itertools import groupby
from pathlib import Path

import numpy as np
import polars as pl
from scipy import stats

from benchmarks import policy
from benchmarks.measure import flora, report
from flora_assets.catalog.views import connect
from flora_assets.config.recipe import SHIPPED

TASKS = os.environ.get("TASKS", "pick-place-v3 push-v3 coffee-pull-v3").split()
EPISODES, MARKED, FPS = 60, 10, 20
CHANGES = {
    "with all idle time, and retries": {"cut_idle": [], "cut_retries": False},
    "with pauses": {"cut_idle": ["start"]},
    "with retries": {"cut_retries": False},
    "without still ends": {"cut_idle": ["start", "pauses", "end"]},
    "as clips, weighted by step": {"unit": "clips", "balance": ["caption"]},
}
"""Each is tried on the shipped recipe `successes`."""
PLOTTED = ("all the data", "flora clean", "Flora with examples", "the ideal subset")


def recorded(task):
    """A task's folder, and the simulator's truth about each episode, which lies outside it."""
    folder = Path(os.environ.get("SIMULATED", "."), task).absolute()
    if not (truth := folder.with_name(f"{task}.jsonl")).exists():
        policy.simulator("record", task, folder, EPISODES, 0)
    return folder, [json.loads(line) for line in truth.read_text().splitlines()]


def true_steps(truth):
    moved = np.maximum.accumulate(np.array(truth["way"]) > 0.05)
    done = np.maximum.accumulate(truth["success"])
    names, start = np.where(done, "hold it there", np.where(moved, "move it", "reach for it")), 0
    for name, run in groupby(names.tolist()):
        yield {
            "start_s": start / FPS,
            "end_s": (start := start + len(list(run))) / FPS,
            "caption": name,
        }


def _mark(truths):
    rows = [
        {"episode_id": truth["episode_id"]} | label
        for truth in truths[:MARKED]
        for label in (*true_steps(truth), {"score": 5 if truth["success"][-1] else 1})
    ]
    Path("marked.jsonl").write_text("\n".join(map(json.dumps, rows)))
    flora("import", "labels", "marked.jsonl")


def _report_labels(truths):
    views, others = connect("flora-lake"), truths[MARKED:]
    scores = dict(views.sql("SELECT episode_id, score FROM outcomes WHERE score > 0").fetchall())
    given = [truth for truth in others if truth["episode_id"] in scores]
    right = sum((scores[each["episode_id"]] >= 4) == each["success"][-1] for each in given)
    report("  outcomes", f"{right} of {len(given)} right, {len(others) - len(given)} unsure", "")
    found = "SELECT episode_id, list(end_s) FROM segments WHERE status = 'ok' GROUP BY 1"
    ends = dict(views.sql(found).fetchall())
    are_near = [
        any(abs(end - step["end_s"]) <= 0.5 for end in ends[truth["episode_id"]])
        for truth in others
        for step in list(true_steps(truth))[:-1]
        if truth["episode_id"] in ends
    ]
    unsure = np.mean([truth["episode_id"] not in ends for truth in others])
    report("  boundaries within 0.5 s", f"{np.mean(are_near or [0]):.0%}, {unsure:.0%} unsure", "")


def _exported(recipe, name):
    flora("mix", recipe)
    flora("export", "trainset", "--manifest", name, "--out", name)
    return pl.read_parquet(f"{name}/*-train/data/*/*.parquet")


def _first(episodes, rows):
    """As many of these episodes as it takes to have so many rows."""
    enough = np.searchsorted(np.cumsum(list(map(len, episodes))), rows)
    return pl.concat(episodes[: enough + 1])


def _sets(folder, truths):
    """Yield each set's name, and its rows for each seed."""
    flora("clean", folder, "--out", "cleaned")
    _mark(truths)
    flora("label", folder, "--from-examples")
    _report_labels(truths)
    files = sorted(folder.glob("data/*/*.parquet"))
    episodes = [
        pl.read_parquet(file).with_columns(doing=pl.Series(t["doing"]), succeeded=t["success"][-1])
        for file, t in zip(files, truths, strict=True)
    ]
    every, ours = pl.concat(episodes), _exported("successes", "successes")
    orders = (np.random.default_rng(n).permutation(len(episodes)) for n in range(policy.SEEDS))
    yield "a random subset", [_first([episodes[n] for n in order], len(ours)) for order in orders]
    sets = {
        "all the data": every,
        "the shortest episodes": _first(sorted(episodes, key=len), len(ours)),
        "flora clean": pl.read_parquet("cleaned/data/*/*.parquet"),
        "Flora with examples": ours,
        "the ideal subset": every.filter("succeeded", doing="work"),
    }
    recipe = tomllib.loads(SHIPPED["successes"].read_text())
    for number, (name, change) in enumerate(CHANGES.items()):
        keys = recipe | change | {"name": f"other{number}"}
        Path("other.toml").write_text("".join(f"{k} = {json.dumps(v)}\n" for k, v in keys.items()))
        sets[f"... Flora {name}"] = _exported("other.toml", f"other{number}")
    yield from ((name, [rows] * policy.SEEDS) for name, rows in sets.items())


def _interval(shares):
    """Student's 95% interval over the seeds, which have the same 50 goals."""
    half = stats.t.ppf(0.975, len(shares) - 1) * stats.sem(shares)
    return np.mean(shares), max(0, np.mean(shares) - half), min(1, np.mean(shares) + half)


def closed_loop():
    results = {}
    for task in TASKS:
        folder, truths = recorded(task)
        report(task, "", "")
        Path(f"{task}-work").mkdir()
        with chdir(f"{task}-work"):
            for name, rows in _sets(folder, truths):
                results[task, name] = found = _interval(policy.success(task, rows))
                value = "{:.0%} ({:.0%} to {:.0%})".format(*found)
                report(f"  {name}: {len(rows[0]):,} rows", value, "")
        every, _, ours, ideal = (results[task, name][0] for name in PLOTTED)
        closed = f"{(ours - every) / (ideal - every):.0%}" if ideal > every else "there is none"
        report("  the gap that Flora closes", closed, "67%")
    if path := os.environ.get("PLOT"):
        Path(path).write_text(plot(results))


def plot(results):
    """Bars of success by task and set, with their intervals."""
    colors, parts, y = ("#9ca3af", "#93c5fd", "#2563eb", "#d1d5db"), [], 30
    for task in TASKS:
        parts.append(f'<text x="10" y="{y}" font-weight="bold">{task}</text>')
        for name, color in zip(PLOTTED, colors, strict=True):
            mean, low, high = (400 * each for each in results[task, name])
            y += 20
            parts.append(
                f'<text x="160" y="{y}" text-anchor="end">{name}</text>'
                f'<rect x="170" y="{y - 12}" width="{mean:.0f}" height="15" fill="{color}"/>'
                f'<path d="M{170 + low:.0f} {y - 4.5}H{170 + high:.0f}" stroke="black"/>'
                f'<text x="{176 + high:.0f}" y="{y}">{mean / 400:.0%}</text>'
            )
        y += 32
    start = f'<svg xmlns="http://www.w3.org/2000/svg" width="630" height="{y - 15}"'
    style = (
        'font-family="sans-serif" font-size="13"><rect width="100%" height="100%" fill="white"/>'
    )
    return "\n".join([f"{start} {style}", *parts, "</svg>\n"])
