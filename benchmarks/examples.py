"""Labels from examples: how right they are, and what embedding and searching cost."""

import statistics
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from benchmarks import footage, lake
from benchmarks.closed_loop import TASKS, recorded
from benchmarks.measure import flora, measure, report
from flora_assets.catalog.arrivals import find_recordings
from flora_assets.catalog.datasets import load_datasets
from flora_assets.catalog.embeddings import embed_missing, read_embeddings
from flora_assets.catalog.views import connect
from flora_assets.config.examples import Examples
from flora_assets.core.progress import Progress
from flora_assets.labels.examples import encoder
from flora_assets.labels.examples.embedding import SUMMARY_SIZE, frame_times
from flora_assets.labels.examples.observations import GRIPS, Observation
from flora_assets.labels.examples.step_finder import StepFinder
from flora_assets.labels.examples.steps import Step, accuracy, stretched
from flora_assets.labels.examples.teacher import Example, Teacher, UnsureError
from flora_assets.lake.store import Lake
from flora_assets.lake.tables import EMBEDDINGS, EPISODES
from tests.support.painted import write_episode

BOTTLE, ENCODER = footage.BOTTLE, Examples().encoder
DRAWS = 20


def _recordings(source):
    flora("scan", source, "--lake", location := f"{Path(source).name}-lake")
    ids = [id_ for (id_,) in connect(location).sql("SELECT episode_id FROM episodes").fetchall()]
    return Lake(location), [recording for _, recording in find_recordings(Lake(location), ids)]


def _observations(tables, recordings, *, with_signals=True):
    embed_missing(tables, recordings, ENCODER, Progress())
    embedded = dict(read_embeddings(tables, [each.revision for each in recordings], ENCODER))
    (dataset,) = load_datasets(tables).values()
    seen = recordings if with_signals else [replace(each, signals=None) for each in recordings]
    return [Observation.of(each, embedded[each.revision], dataset.robot.grippers) for each in seen]


def _by_grips(tables, recordings):
    sql = (
        "SELECT episode_id, start_s, end_s, duration_s FROM grips JOIN episodes USING (episode_id)"
    )
    times = {id_: rest for id_, *rest in connect(tables).sql(sql).fetchall()}
    edges = ([0, *times[each.episode_id]] for each in recordings)
    return [tuple(map(Step, ("reach", "carry", "leave"), own, own[1:])) for own in edges]


def _draws(total, size):
    for seed in range(DRAWS):
        order = np.random.default_rng(seed).permutation(total)
        yield order[:size], order[size:]


def _steps_or_none(teacher, observation):
    with suppress(UnsureError):
        return teacher.steps(lambda: observation)
    return None


def _boundaries(seen, truth):
    """Over all draws: the shares of boundaries found, by each method, and of episodes unsure."""
    true, durations, found = [], [], defaultdict(list)
    for marked, others in _draws(len(seen), 5):
        teacher = Teacher([(Example("", "", truth[n]), seen[n]) for n in marked])
        finder = StepFinder([(seen[n], truth[n]) for n in marked])
        known = [(seen[n].duration_s, truth[n]) for n in marked]
        for n in others:
            true.append(truth[n])
            durations.append(seen[n].duration_s)
            found["every"].append(finder.find(seen[n]))
            found["sure"].append(_steps_or_none(teacher, seen[n]))
            found["stretched"].append(stretched(known, seen[n].duration_s))
    sure = [each for each in zip(true, found["sure"], durations, strict=True) if each[1]]
    return {
        "every": accuracy(true, found["every"], durations).boundaries,
        "sure": accuracy(*zip(*sure, strict=True)).boundaries,
        "stretched": accuracy(true, found["stretched"], durations).boundaries,
        "unsure": 1 - len(sure) / len(true),
    }


def _changed(observation, change):
    half_s, streams = observation.duration_s / 2, observation.streams
    if change == "played backwards":
        return replace(observation, streams={n: (t, v[::-1]) for n, (t, v) in streams.items()})
    shift_s = half_s if change == "without its first half" else 0
    return Observation(half_s, {n: (t - shift_s, v) for n, (t, v) in streams.items()})


def steps():
    tables, recordings = _recordings(BOTTLE)
    truth, full = _by_grips(tables, recordings), _observations(tables, recordings)
    video = _observations(tables, recordings, with_signals=False)
    # The true boundaries are the grips, so with those the task is trivial.
    no_grips = [
        replace(o, streams={n: s for n, s in o.streams.items() if n != GRIPS}) for o in full
    ]
    for name, seen, target in (
        ("video alone", video, "70%"),
        ("with the signals", full, "95%"),
        ("with the signals, but no gripper found", no_grips, ""),
    ):
        shares = _boundaries(seen, truth)
        report(f"Boundaries within 0.5 s, {name}", f"{shares['every']:.1%}", target)
        value = f"{shares['sure']:.1%}, {shares['unsure']:.0%} unsure"
        report("... of the episodes that it is sure of", value, "")
    report("... by stretching the examples' times", f"{shares['stretched']:.1%}", "")
    for change in ("without its second half", "without its first half", "played backwards"):
        refused = []
        for marked, others in _draws(len(video), 5):
            teacher = Teacher([(Example("", "", truth[n]), video[n]) for n in marked])
            refused += [not _steps_or_none(teacher, _changed(video[n], change)) for n in others]
        report(f"... unsure of a take {change}", f"{np.mean(refused):.0%}", "")


def outcomes():
    for task in TASKS:
        folder, truths = recorded(task)
        tables, recordings = _recordings(folder)
        scores = {each["episode_id"]: 5 if each["success"][-1] else 1 for each in truths}
        truth, seen = [scores[r.episode_id] for r in recordings], _observations(tables, recordings)
        right, total = [], 0
        for marked, others in _draws(len(seen), 10):
            teacher = Teacher(
                [(Example("", "", (), truth[n], truth[n] == 5), seen[n]) for n in marked]
            )
            total += len(others)
            for n in others:
                with suppress(UnsureError):
                    right.append(teacher.score(lambda n=n, seen=seen: seen[n]) == truth[n])
        value = f"{np.mean(right):.1%} right, {1 - len(right) / total:.0%} unsure"
        report(f"Outcomes from ten examples, {task}", value, "95%, 25%")


def _embed(location, recordings):
    embed_missing(Lake(location), recordings, ENCODER, Progress())


def embedding():
    import torch
    from transformers import AutoModel

    tables, recordings = _recordings(BOTTLE)
    ours, plain = encoder.Encoder(ENCODER), AutoModel.from_pretrained(ENCODER).eval()
    seconds = defaultdict(float)
    for each in recordings:
        started = time.process_time()
        ours.embed(each)
        seconds["ours"] += time.process_time() - started
        started = time.process_time()
        pictures = np.stack(list(ours.pictures(each, each.cameras[0], frame_times(each.clock))))
        with torch.inference_mode():
            for chunk in torch.from_numpy(pictures).permute(0, 3, 1, 2).split(16):
                plain(chunk / 255)
        seconds["plain"] += time.process_time() - started
    value = f"{seconds['ours'] / seconds['plain']:.2f} times"
    report("Embedding's CPU time against plain transformers, with decoding", value, "0.5")
    truth = _by_grips(tables, recordings)
    for name, model in (("Flora's first four layers", ours), ("all twelve", None)):
        if model is None:
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(encoder, "_DINO_LAYERS", 12)
                model = encoder.Encoder(ENCODER)
        seen = [Observation.of(replace(r, signals=None), model.embed(r), ()) for r in recordings]
        report(f"... boundaries from {name}", f"{_boundaries(seen, truth)['every']:.1%}", "")
    peaks = [measure(_embed, f"memory-{n}", recordings[:n]).peak_gb for n in (2, 20)]
    report(
        "... peak memory for 2 episodes and for 20", "{:.2f} GB and {:.2f} GB".format(*peaks), ""
    )


def _embed_at_random(location):
    tables = Lake(location)
    revisions = tables.read(EPISODES).select("revision")
    summaries = np.random.default_rng(0).normal(size=(revisions.height, SUMMARY_SIZE))
    summary = pl.Series(summaries.astype(np.float32)).arr.to_list()
    now = datetime.now(UTC)
    tables.append(
        EMBEDDINGS,
        revisions.with_columns(summary=summary, encoder=pl.lit(ENCODER), embedded_at=now),
    )


def search():
    def seconds(*arguments):
        started = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "flora_assets", *arguments], check=True, capture_output=True
        )
        return time.perf_counter() - started

    measure(lake.build, "searched", 100_000)
    write_episode("query", 0, 1)
    flora("scan", "query", "--lake", "searched")
    measure(_embed_at_random, "searched")
    measure(lake.build, "queried", 20)
    similar = "similar", "query/ep0", "--lake", "searched"
    query = (
        "sql",
        "SELECT count(*) FROM episodes LEFT JOIN segments USING (episode_id)",
        "--lake",
        "queried",
    )
    pairs = [(seconds(*similar), seconds(*query)) for _ in range(7)]
    ours, small = map(statistics.median, zip(*pairs, strict=True))
    value = f"{ours / small:.2f} times ({ours:.2f} s)"
    report("A search over 100,000 episodes, against a small query", value, "2")
