"""Marking examples from nothing, in a real Chromium."""

import pytest
from playwright.sync_api import expect

from tests.support.processes import finish, start
from tests.support.review import saved, serving
from tests.support.takes import FPS, STEPS, write_marks, write_takes

pytestmark = pytest.mark.slow


def test_takes_are_marked_with_a_key_for_each_step(flora, tab):
    def go_to(seconds):
        nonlocal frame
        tens, ones = divmod(round(seconds * FPS) - frame, 10)
        for key in ["Shift+ArrowRight"] * tens + ["ArrowRight"] * ones:
            page.keyboard.press(key)
        frame = round(seconds * FPS)

    truth, done = write_takes(range(7)), []
    flora("scan", "data")
    with serving("flora-lake") as client:
        page = tab(f"{client.url}/next?queue=marking")
        for is_first in (True, False, False):
            expect(page.locator("#panel")).to_contain_text("Steps")
            done.append(id_ := page.locator("h1").inner_text())
            frame = 0
            for key, (name, _, end_s) in zip("dfg", truth[id_], strict=True):
                if is_first:
                    page.keyboard.press("i")
                go_to(end_s)
                page.keyboard.type(f"on{name}\n" if is_first else key)
            page.keyboard.press("Shift+A")
            saved(page)
            with page.expect_navigation():
                page.keyboard.press(".")
        assert "2</b> episodes" in client.get("/", queue="marking").decode()
        for id_ in done:
            actions = client.data(id_)["labels"]["actions"]
            assert [each["caption"] for each in actions] == list(STEPS)
            ends_s = [end_s for *_, end_s in truth[id_]]
            assert [each["end_s"] for each in actions] == pytest.approx(ends_s, abs=0.11)
        assert "3 examples" in finish(start("label", "data", "--no-postprocess"))
        expect(tab(f"{client.url}/episode?id={done[0]}").locator(".similar a")).to_have_count(4)


def test_a_steps_key_moves_its_end_in_a_labeled_take(flora, tab):
    truth = write_takes([0])
    flora("scan", "data")
    flora("import", "labels", write_marks(truth))
    first, second, last = (round(end_s * FPS) for *_, end_s in truth["data/0"])
    with serving("flora-lake") as client:
        page = tab(f"{client.url}/episode?id=data/0&queue=marking")
        expect(page.locator("#panel")).to_contain_text(STEPS[2])
        for key in [
            *["ArrowRight"] * (first + 2),
            "d",
            *["ArrowRight"] * (second - first - 4),
            "f",
        ]:
            page.keyboard.press(key)
        saved(page)
        actions = client.data("data/0")["labels"]["actions"]
    found = [(a["caption"], round(a["start_s"] * FPS), round(a["end_s"] * FPS)) for a in actions]
    edges = [0, first + 2, second - 2, last]
    assert found == list(zip(STEPS, edges[:-1], edges[1:], strict=True))
