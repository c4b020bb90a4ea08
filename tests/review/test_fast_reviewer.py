"""A reviewer who does not wait, in a real Chromium, while every save takes 3 s."""

import random
import time
from pathlib import Path

import pytest
from playwright.sync_api import expect

from flora_assets.review import server as routes
from tests.support.painted import write_episode
from tests.support.review import saved
from tests.support.truth import Truth

ID = "data/ep0"
pytestmark = pytest.mark.slow


@pytest.fixture
def page(server, label, client, tab, monkeypatch, save_all=routes.save_all):
    def slowly(*arguments):
        time.sleep(3)
        return save_all(*arguments)

    server.truths[0] = Truth(12, [(0, 2), (2, 4), (8, 10), (10, 11)])
    server.intercept = lambda call: "Push it." if call.kind == "captions" else None
    label(write_episode("data", 0, 12), "--only", "captions")
    monkeypatch.setattr(routes, "save_all", slowly)
    return tab(f"{client.url}/episode?id={ID}")


@pytest.fixture
def stored(client, page):
    """The actions once all is saved, which must be those that the page showed before that."""

    def actions():
        shown = page.locator(".action").evaluate_all("all => all.map((one) => one.title).sort()")
        saved(page)
        rows = [
            (a["start_s"], a["end_s"], a["caption"]) for a in client.data(ID)["labels"]["actions"]
        ]
        assert shown == sorted(f"{s:.2f} to {e:.2f} s: {c or '(no caption)'}" for s, e, c in rows)
        return rows

    return actions


def press(page, keys):
    for key in keys.split():
        page.keyboard.press(key)


def write(page, text):
    page.keyboard.type(text)
    page.keyboard.press("Enter")


def forward(frames):
    return " Shift+ArrowRight" * (frames // 10) + " ArrowRight" * (frames % 10) + " "


def test_a_save_moves_no_range_and_no_typed_text(page, stored):
    press(page, "j c")
    write(page, "Lift it.")
    press(page, f"{forward(44)} i {forward(30)} o")
    saved(page)
    press(page, "e n")
    write(page, "Wipe a mess.")
    press(page, "j c")
    page.keyboard.type("Sweep")
    saved(page)
    write(page, " it.")
    assert stored() == [
        (0, 2, "Lift it."),
        (2, 4, "Push it."),
        (4.4, 7.4, "Wipe a mess."),
        (8, 10, "Sweep it."),
        (10, 11, "Push it."),
    ]


def test_keys_act_on_what_was_shown_and_undo_can_be_redone(page, stored, query):
    press(page, "j Backspace Backspace j j")
    press(page, f"{forward(10)} s k Backspace j m")
    assert stored() == [(8, 10, "Push it."), (10, 11, "Push it.")]
    press(page, "z z z Shift+Z")
    assert stored() == [
        (2, 4, "Push it."),
        (8, 9, "Push it."),
        (9, 10, "Push it."),
        (10, 11, "Push it."),
    ]

    press(page, "k")
    page.locator("body").dispatch_event("keydown", {"key": "A", "shiftKey": False})
    page.get_by_label("Speed").focus()
    page.get_by_label("Speed").select_option("2")
    press(page, "3")
    page.get_by_role("button", name="Keys").press("Enter")
    press(page, "Escape")
    expect(page.get_by_role("button", name="Keys")).not_to_be_focused()
    press(page, "Space")
    expect(page.locator("#play")).to_have_text("Pause")
    saved(page)
    assert query("SELECT change, label FROM reviews ORDER BY sequence DESC LIMIT 2") == [
        ("outcome", "outcome"),
        ("accept", "action"),
    ]


def test_nothing_typed_or_unsaved_is_lost(page, stored):
    warnings = []
    page.on("dialog", lambda dialog: (warnings.append(dialog.type), dialog.accept()))
    page.route("**/api/edits*", lambda request: request.abort())
    press(page, "j Backspace j c")
    page.keyboard.type("Half a")
    expect(page.locator("#saving")).to_have_text("Not saved")
    page.unroute("**/api/edits*")
    page.reload()
    assert warnings == ["beforeunload"]
    expect(page.get_by_label("Caption")).to_be_focused()
    write(page, " caption.")
    page.get_by_text("Apply it again").click()
    assert stored()[0] == (2, 4, "Half a caption.")


def test_the_page_says_when_frames_cannot_keep_up(page, monkeypatch):
    from flora_assets.review.media import Media

    chunk = Media.chunk
    monkeypatch.setattr(Media, "chunk", lambda *given: time.sleep(4) or chunk(*given))
    page.reload()
    press(page, "Space")
    expect(page.get_by_text("Frames cannot keep up")).to_be_visible()


def test_keys_that_are_not_meant_as_commands_store_nothing(page, query):
    press(page, "c")
    write(page, "Add 2 cups")
    press(page, "i n")
    write(page, "Pick up a cup")
    press(page, "3 . 5")
    expect(page.get_by_text("There is no next one for you")).to_be_visible()
    assert query("SELECT change, score FROM reviews") == [("outcome", 3)]


def test_keys_that_come_before_a_dialog_reports_its_closing_are_not_lost(page, stored):
    page.evaluate("""() => {
        for (const key of ["c", "Enter", "j", "c"]) {
            const event = new KeyboardEvent("keydown", { key, bubbles: true });
            document.activeElement.dispatchEvent(event);
        }
        const dialog = document.getElementById("interruption");
        return new Promise((resolve) => dialog.addEventListener("close", resolve));
    }""")
    write(page, "Add 2 cups")
    assert stored()[0] == (0, 2, "Add 2 cups")


def test_an_episode_is_not_accepted_with_labels_that_the_page_did_not_show(page, query):
    press(page, "j Backspace")
    saved(page)
    page.reload()
    expect(page.locator(".action")).to_have_count(3)
    press(page, "z")
    saved(page)
    expect(page.locator(".action")).to_have_count(4)

    def spoil(route):
        route.continue_(post_data=route.request.post_data.replace('"score":4', '"quality":1'))

    page.route("**/api/edits*", spoil)
    press(page, "2 4 Shift+A")
    expect(page.get_by_text("not accepted while an edit is unsaved")).to_be_visible()
    assert query("SELECT change FROM reviews ORDER BY sequence") == [
        ("delete",),
        ("undo",),
        ("outcome",),
    ]


def test_the_same_keys_give_the_same_edits_at_any_speed(server, label, client, tab, monkeypatch):
    moves = [
        *("j", "j", "k", "m", "z", "Shift+Z", "a", "Backspace", f"{forward(5)} s", "reload z"),
        *(f"c {' '.join(f'Use_{hand}_hand')} Enter m" for hand in ("left", "right")),
    ]
    draws, save_all = (
        [random.Random(seed).choices(moves, k=9) for seed in range(3)],
        routes.save_all,
    )
    draws[0] = ["j", moves[-2], "reload z z", "j", "m"]
    server.intercept = lambda call: (
        "Push it with the right hand." * (call.kind == "captions") or None
    )
    for number in range(2 * len(draws)):
        server.truths[number] = Truth(12, [(0, 2), (2, 4), (5, 7), (8, 10), (10, 11)])
        write_episode("data", number, 12)
    label("data", "--only", "captions")

    def edited(number, keys, is_patient):
        page = tab(f"{client.url}/episode?id=data/ep{number}")
        for key in f"j {' '.join(keys)}".split():
            if is_patient or key == "reload":
                expect(page.locator("#saving")).not_to_have_text("Saving…")
            page.reload() if key == "reload" else page.keyboard.press(key.replace("_", "Space"))
        expect(page.locator("#saving")).not_to_have_text("Saving…")
        actions = client.data(f"data/ep{number}")["labels"]["actions"]
        return [(each["start_s"], each["end_s"], each["caption"]) for each in actions]

    slow = [edited(2 * n, keys, True) for n, keys in enumerate(draws)]
    monkeypatch.setattr(routes, "save_all", lambda *given: time.sleep(0.3) or save_all(*given))
    assert [edited(2 * n + 1, keys, False) for n, keys in enumerate(draws)] == slow


def test_taking_a_new_action_replaces_only_that_hands(flora, client, tab):
    def imported(*rows):
        lines = [f"{ID},{start},{end},Push it with your {hand} hand." for start, end, hand in rows]
        Path("marks.csv").write_text("\n".join(["episode_id,start_s,end_s,caption", *lines]))
        flora("import", "labels", "marks.csv")

    flora("scan", write_episode("data", 0, 8))
    imported((3, 6, "left"), (4, 7, "right"))
    client.edit(ID, "accept")
    imported((3, 6.1, "right"))
    page = tab(f"{client.url}/episode?id={ID}")
    page.get_by_role("button", name="Take", exact=True).click()
    saved(page)
    actions = client.data(ID)["labels"]["actions"]
    assert [(each["end_s"], each["hand"]) for each in actions] == [(6, "left"), (6.1, "right")]
