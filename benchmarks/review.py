"""The review page: its list at a million episodes, and its player with three cameras."""

import resource
import shutil
import time
from pathlib import Path

import polars as pl
from playwright.sync_api import sync_playwright

from benchmarks import footage
from benchmarks.lake import build
from benchmarks.measure import flora, measure, report
from flora_assets.labels.registry import LABELS
from flora_assets.lake.store import Lake
from flora_assets.lake.tables import COMPLETIONS, EPISODES
from flora_assets.review.episode_list import Filters
from flora_assets.review.pages import Pages
from tests.support.review import serving


def _add_scan(location):
    """Give every episode a row of `motion`, so that the index has the scan's findings to rank."""
    lake, table = Lake(location), LABELS["motion"].table
    scanned = {"step": pl.lit("motion"), "label_version": pl.lit("made-up")}
    scanned["result_id"] = pl.col("batch_id")
    lake.append(COMPLETIONS, lake.read(COMPLETIONS).with_columns(**scanned))
    chance = pl.col("recording_id").hash() % 1000 / 1000
    rows = lake.read(EPISODES).select(
        "recording_id", "batch_id", "revision", "status", idle_share=chance, jerk=chance, **scanned
    )
    lake.append(table, rows)


def _browse(location):
    def timed(name, work, target=""):
        started = time.perf_counter()
        work()
        seconds = time.perf_counter() - started
        report(f"Review at a million episodes: {name}", f"{seconds:.2f} s", target)

    def page(**filters):
        assert "/episode?" in pages.episodes(Filters(**filters))

    pages = Pages(Lake(location))
    timed("the first page", page, "3 s")
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    report("... its memory", f"{peak_gb:.2f} GB", "1 GB")
    timed("the rest of the index", lambda: pages.index.current(wait=True))
    timed("a page", lambda: page(page=2))
    timed("page 40,000", lambda: page(page=40_000))
    timed("a search of 10 million captions", lambda: page(search="OBJECT77 "))
    timed("a skill in a dataset", lambda: page(skill="skill3", dataset="site2"))


def browsing():
    measure(build, "browsed", 1_000_000)
    measure(_add_scan, "browsed")
    report(
        "... the most memory, while indexing",
        f"{measure(_browse, 'browsed').peak_gb:.2f} GB",
        "1 GB",
    )


def playback():
    flora("scan", footage.three_cameras(Path("three"), 30), "--lake", "played")
    with serving("played") as client, sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        (episode_id,) = client.listed()
        seconds = client.data(episode_id)["duration_s"]
        page.goto(f"{client.url}/episode?id={episode_id}")
        page.wait_for_selector("canvas[data-frame]")
        wall, cpu = time.perf_counter(), time.process_time()
        page.keyboard.press("Space")
        page.wait_for_selector("#play:text-is('Play')", timeout=300_000)
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    report("Three cameras play in Chromium at", f"{seconds / wall:.2f} times real time", "1")
    report("... the server's CPU for each second", f"{cpu / seconds:.2f} s", "")
