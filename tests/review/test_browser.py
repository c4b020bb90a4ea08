"""The page in a real Chromium."""

import io
from base64 import b64decode
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.support.painted import write_episode
from tests.support.processes import free_port, is_listening, start, wait_until
from tests.support.review import saved
from tests.support.truth import Truth

MARKUP = "<img src=x onerror=alert(1)></script><b>"


def nearest_frame(page, video):
    """Of the video's frames, the one most like the picture on the page."""
    url = page.locator("canvas").evaluate("canvas => canvas.toDataURL()")
    shown = Image.open(io.BytesIO(b64decode(url.partition(",")[2])))

    def small(image):
        return np.asarray(image.convert("L").resize((160, 120)), float)

    with av.open(video) as file:
        frames = np.array([small(frame.to_image()) for frame in file.decode(video=0)])
    return ((frames - small(shown)) ** 2).sum(axis=(1, 2)).argmin()


@pytest.mark.slow
def test_real_footage_is_played_corrected_and_mixed(server, label, flora, footage, tab):
    server.looks = False
    server.intercept = lambda call: (
        '{"segments":[{"s":140,"e":200,"lo":false,"ro":false}]}'
        if call.kind == "segments" and "Valid range: [40" in call.text
        else ('{"segments":[]}' if call.kind == "segments" else None)
    )
    label(dataset := footage / "v30-robomind-ur", postprocess=True)
    with start("review", "--port", port := free_port()) as process:
        try:
            wait_until(lambda: is_listening(port))
            page = tab(f"http://127.0.0.1:{port}")
            page.get_by_text("v30-robomind-ur/0").click()
            canvas = page.locator("canvas")
            expect(canvas).to_have_attribute("data-frame", "0")
            page.get_by_role("button", name="Play").click()
            wait_until(lambda: int(canvas.get_attribute("data-frame")) > 35, 60)
            page.keyboard.press("Space")

            page.locator(".action").click()
            expect(canvas).to_have_attribute("data-frame", "150")
            assert nearest_frame(page, next(dataset.rglob("*.mp4"))) == 150

            page.get_by_label("Caption").fill("Pick up the bread.")
            page.keyboard.press("Enter")
            saved(page)
            lanes, handle = page.locator("#lanes").bounding_box(), page.locator("[data-edge=end_s]")
            handle.hover()
            page.mouse.down()
            page.mouse.move(lanes["x"] + lanes["width"] * 0.75, handle.bounding_box()["y"], steps=4)
            page.mouse.up()
            expect(page.get_by_text("boundary ·")).to_be_visible()
            page.reload()
            expect(page.locator(".action.reviewed")).to_have_text("Pick up the bread.")
        finally:
            process.terminate()

    def rows(sql):
        return flora("sql", sql, "--format", "json").json()

    end = pytest.approx(0.75 * rows("FROM episodes")[0]["duration_s"], abs=0.03)
    Path("all.toml").write_text('name = "all"')
    wanted = [{"start_s": 5, "end_s": end, "caption": "Pick up the bread."}]
    assert rows("SELECT start_s, end_s, caption FROM clips") == wanted
    flora("mix", "all.toml")
    assert rows("SELECT start_s, end_s, caption FROM training_manifests") == wanted


def test_keys_markup_and_two_tabs(server, label, client, tab, query):
    server.truths[0] = Truth(6, [(1, 3), (3, 5)])
    server.intercept = lambda call: f"Lift {MARKUP}." if call.kind == "captions" else None
    label(write_episode("data", 0, 6, task=MARKUP))
    first, second = (tab(f"{client.url}/episode?id=data/ep0") for _ in range(2))
    expect(first.locator(".task")).to_have_text(MARKUP)
    expect(first.locator(".action")).to_have_text([f"Lift {MARKUP}."] * 2)
    first.keyboard.press("j")
    first.get_by_text("What the captioner saw").click()
    expect(first.locator("pre.answer")).to_have_text(f"Lift {MARKUP}.")
    expect(first.locator("img[src=x]")).to_have_count(0)
    first.keyboard.press("Escape")

    for keys in ("m", "Shift+ArrowRight s", "q", "ArrowLeft ]", "j Backspace", "2", "3 z"):
        for key in keys.split():
            first.keyboard.press(key)
        saved(first)
    assert query(
        "SELECT change, start_s, end_s FROM reviews WHERE NOT is_undone ORDER BY sequence, 2"
    ) == [
        ("merge", 1, 5),
        ("split", 1, 2),
        ("split", 2, 5),
        ("quality", 1, 2),
        ("boundary", 1, 1.9),
        ("delete", 2, 5),
        ("outcome", 0, 6),
        ("undo", None, None),
    ]

    second.keyboard.press("z")
    second.keyboard.press("4")
    expect(second.get_by_role("alert")).to_contain_text("changed elsewhere")
    expect(second.get_by_label("Score 2")).to_have_attribute("aria-pressed", "true")
    second.get_by_text("Apply it again").click()
    expect(second.get_by_label("Score 4")).to_have_attribute("aria-pressed", "true")
    expect(second.locator(".action")).to_have_count(1)
    saved(second)

    first.keyboard.press("z")
    first.get_by_text("Apply it again").click()
    saved(first)
    assert query("SELECT score FROM reviews WHERE score NOTNULL AND NOT is_undone") == [(4,)]


@pytest.mark.slow
def test_a_diff_is_stepped_through_and_lists_fit_a_narrow_window(server, label, client, tab):
    for number in range(3):
        server.truths[number] = Truth(4, [(1, 3)])
        write_episode("data", number, 4)
    label("data", "--only", "segments")
    server.truths[1].actions, server.truths[2].actions = [(1, 3), (3, 3.8)], [(0.2, 1)]
    label("data", "--only", "segments", "--trial", "other", "--model", "other")
    page = tab(client.url)
    page.set_viewport_size({"width": 820, "height": 700})
    assert page.get_by_label("Search").bounding_box()["width"] >= 200
    page.get_by_label("outcome").select_option("success")
    expect(page.get_by_text("Nothing here")).to_be_visible()
    page.go_back()
    expect(page.get_by_label("outcome")).to_have_value("")

    page.get_by_text("Diff of other").click()
    page.get_by_text("Start reviewing").click()
    for episode, actions in (("data/ep2", 1), ("data/ep1", 2)):
        expect(page.locator("h1")).to_have_text(episode)
        expect(page.locator(".action")).to_have_count(1)
        expect(page.locator(".trial")).to_have_count(actions)
        legend, panel = (page.locator(name).bounding_box() for name in (".legend", "aside"))
        assert legend["x"] + legend["width"] <= panel["x"]
        page.keyboard.press(".")
    expect(page.get_by_text("2 episodes")).to_be_visible()
