"""What `flora label` costs in CPU, memory and idle time at the server."""

import os
import subprocess
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from itertools import count
from pathlib import Path
from statistics import fmean

import flora_assets
from benchmarks import footage
from benchmarks.measure import flora, measure, on_cores, report
from benchmarks.server import model_server, take_served
from flora_assets.catalog.batch import Batch
from flora_assets.config.schema import ROLES
from flora_assets.labels import registry
from flora_assets.labels.model_label import ModelLabel
from flora_assets.lake.store import Lake
from flora_assets.pipeline.label import load_label
from flora_assets.sources.frames import pictures
from flora_assets.video.container import keep_files_open
from flora_assets.video.render import moments
from tests.support.builders import RUBRIC

EPISODES = 60
LABELS = ("segments", "captions", "outcome", "dense", "rubric")
_lakes = (f"lake{number}" for number in count())


def av1(episodes):
    root = Path(f"av1-{episodes}").absolute()
    return root if root.exists() else footage.lerobot_av1(root, episodes)


def label(url, source, labels=LABELS, *flags):
    """Everything that the command does, checks and clips included, but for its imports."""
    Path("rubric.toml").write_text(RUBRIC)
    flags = ["--server", url, "--only", ",".join(labels), "--rubric", "rubric.toml", *flags]
    warm_up, timed = (
        ["label", each, "--task", "Tidy.", "--lake", next(_lakes), *flags]
        for each in (av1(1), source)
    )
    usage = measure(flora, *timed, warm_up=warm_up)
    return usage, timed[5]


def cpu():
    h264 = [footage.long_gop_h264(Path(f"h264-{n}").absolute(), n) for n in (1, 24)]
    packed = [av1(1), av1(EPISODES)]
    with model_server() as url:

        def cost(sources, labels):
            """Start-up is what the command takes for one episode, less an episode's share."""
            (few, one), (many, whole) = (
                beside_unit(source, lambda source: label(url, source, labels)[0].cpu_s)
                for source in sources
            )
            return f"{(many - few) / (whole - one):.2f} D, and {many / whole:.2f} with start-up"

        report("CPU for segments, LeRobot AV1", cost(packed, ["segments"]), "0.5")
        report("CPU for segments, long-GOP H.264", cost(h264, ["segments"]), "1.0")
        peer = "(not run)"
        if "REFINER_PYTHON" in os.environ:
            theirs, unit = beside_unit(av1(EPISODES), partial(_refiner_seconds, url))
            peer = f"{theirs / unit:.2f} D"
        ours = cost(packed, ["segments", "captions"])
        report("CPU for segments and captions, AV1", ours, "1.5")
        report("... and Refiner's", peer, "")
        report("CPU for all five labels, AV1", cost(packed, LABELS), "2.3")


def floor():
    """What is left if all ops share one pass, and nothing is sent or stored."""
    with model_server() as url:
        for labels in (LABELS[:2], LABELS):
            _, lake = label(url, av1(EPISODES), labels)
            seconds, unit = beside_unit(av1(EPISODES), partial(_painting_seconds, lake))
            what = f"Only decoding, scaling and encoding for {len(labels)} labels, in one pass"
            report(what, f"{seconds / unit:.2f} D", "")


def _painting_seconds(lake, source):
    return measure(_paint, lake, source, EPISODES, warm_up=(lake, source, 0)).cpu_s


def _paint(lake, source, episodes):
    for recording, wanted in _requested_frames(lake, source)[:episodes]:
        deque(pictures(recording, wanted), maxlen=0)


@cache
def _requested_frames(lake, source):
    keep_files_open()
    batch = Batch.load(Lake(lake), f"{source.name}-00001")
    loaded = (load_label(batch, batch.dataset.specs[step]) for step in batch.dataset.steps)
    labels = [each for each in loaded if isinstance(each, ModelLabel)]

    def frames(recording):
        questions = (question for each in labels for question in each.questions(recording))
        return list(set(moments(plan for q in questions for plan in q.request.frame_plans)))

    assert len(batch.recordings) == EPISODES
    return [(recording, frames(recording)) for recording in batch.recordings]


def scan():
    def cost(sources):
        def run(source):
            warm_up, timed = (["scan", each, "--lake", next(_lakes)] for each in (av1(1), source))
            return measure(flora, *timed, warm_up=warm_up)

        (few, one), (many, whole) = (beside_unit(source, run) for source in sources)
        marginal = (many.cpu_s - few.cpu_s) / (whole - one)
        return f"{marginal:.2f} D, {few.peak_gb:.2f} to {many.peak_gb:.2f} GB"

    packed = [av1(1), av1(2 * EPISODES)]
    report("CPU and memory to scan AV1 with signals", cost(packed), "0.2")
    bare = [footage.without_signals(source) for source in packed]
    report("... without signals", cost(bare), "0.5")


def clean():
    def cost(source):
        def run(source):
            flags = (
                [each, "--lake", next(_lakes), "--out", next(_lakes)] for each in (av1(1), source)
            )
            warm_up, timed = (["clean", *each] for each in flags)
            return measure(flora, *timed, warm_up=warm_up)

        usage, unit = beside_unit(source, run)
        return f"{usage.cpu_s / unit:.2f} D, {usage.peak_gb:.2f} GB"

    report("CPU and memory to clean the G1 set, but for imports", cost(footage.BOTTLE), "0.5")
    report(
        "... ten times the episodes", cost(footage.bottles(Path("bottles").absolute(), 10)), "0.5"
    )


def beside_unit(source, work):
    """What `work` returns, and D. A shared machine's speed drifts, so D is timed all the while."""
    units = []
    with ThreadPoolExecutor(1) as thread:
        working = thread.submit(work, source)
        while not (units and working.done()):
            units.append(footage.decode_seconds(source))
    return working.result(), fmean(units)


def _refiner_seconds(url, dataset):
    python, script = os.environ["REFINER_PYTHON"], Path(__file__).with_name("peer.py")
    offline = {"MACRODATA_BASE_URL": "http://127.0.0.1:9", "OPENAI_API_KEY": "dummy"}
    command = [python, "-P", script, av1(1), dataset, footage.CAMERA, url]
    printed = subprocess.check_output(command, env=os.environ | offline, text=True)
    return float(printed.split()[-1])


def server():
    """Three batches, at a server that is slower than decoding and takes more than a few at once."""
    unit_s = footage.decode_seconds(av1(1))  # The server has to be the slower on any machine.
    slots, latency_s = 48, 10 * unit_s
    Path("batches.toml").write_text(f"[batches]\nmax_episodes = {EPISODES}")
    with model_server(slots, latency_s) as url:
        _, lake = label(url, av1(3 * EPISODES), LABELS, "--config", "batches.toml")
        ((calls,),) = flora_assets.connect(lake).sql("SELECT count(*) FROM model_calls").fetchall()
        served = take_served(url)[-calls:]
    report("A slow server is busy, over a run", f"{_busy(served, slots):.1%}", "90%")
    with model_server(4, 0.8 * unit_s) as url:
        _, lake = label(url, av1(EPISODES))
        ((calls,),) = flora_assets.connect(lake).sql("SELECT count(*) FROM model_calls").fetchall()
        served = take_served(url)[-calls:]
    ops = [[each for each in served if registry.LABELS[each[0]].role == role] for role in ROLES]
    report("... within its least busy op", f"{min(_busy(op, 4) for op in ops):.1%}", "95%")
    report("... over that run", f"{_busy(served, 4):.1%}", "90%")


def _busy(served, slots):
    """The share of its slots in use, from the first answer's start to the last one's end."""
    span = max(end for *_, end in served) - min(start for _, start, _ in served)
    return sum(end - start for _, start, end in served) / slots / span


def cores():
    def seconds(count):
        """Start-up is one episode's run. The server shares the cores, so that neither has more."""
        with on_cores(count), model_server() as url:
            return [label(url, av1(episodes))[0].wall_s for episodes in (1, 2 * EPISODES)]

    (start_one, one), (start_two, two) = seconds(1), seconds(2)
    value = f"{(one - start_one) / (two - start_two):.2f} times, and {one / two:.2f} with start-up"
    report("Two cores against one, with a fast server", value, "1.8")


def scale():
    with model_server() as url:
        few, many = (label(url, av1(n))[0].wall_s for n in (15, 150))
    report("Ten times the episodes", f"{many / few:.1f} times the time", "11")


def memory():
    """The server is the slower, so that requests pile up as far as they may."""
    with model_server(8, 2) as url:
        sources = (footage.three_cameras(Path(f"long-{s}").absolute(), s) for s in (360, 3600))
        tenth, hour = (label(url, source)[0].peak_gb for source in sources)
    report("Memory for an hour of three cameras", f"{hour:.2f} GB", "1.5")
    report("... against a tenth of the length", f"{hour / tenth - 1:+.0%}", "20%")
