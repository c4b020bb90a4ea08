"""Names and tokens, in a real Chromium."""

from pathlib import Path

import polars as pl
import pytest
from playwright.sync_api import expect

from flora_assets.catalog.reviewers import scrub_tokens
from flora_assets.lake.review_tables import REVIEWS
from flora_assets.lake.store import Lake
from flora_assets.review.access import Access
from tests.support.painted import write_episode
from tests.support.review import saved, serving

ID, TOKEN, OTHER = "data/ep0", "9f2c4e6a8b0d1f3e5a7c9b1d3f5e7a90", "a-token-of-sixteen"
pytestmark = pytest.mark.slow


def sign_in(page, credential):
    page.locator("[name=credential]").fill(credential)
    page.get_by_role("button", name="Sign in").click()


def test_a_token_is_never_a_name_and_a_tab_saves_only_under_its_own(label, client, tab, query):
    label(write_episode("data", 0, 1), "--only", "outcome")
    with serving("flora-lake", Access({"first": TOKEN, "second": OTHER})) as team:
        page = tab(link := f"{team.url}/episode?id={ID}")
        sign_in(page, TOKEN)
        expect(page).to_have_url(link)
        page.evaluate(
            "(token) => fetch('/sign-in', {method: 'POST', body: new URLSearchParams(token)})",
            {"credential": OTHER},
        )
        page.keyboard.press("1")
        expect(page.get_by_text("you are now second")).to_be_visible()
        page.get_by_text("Discard it").click()

        page.goto(f"{client.url}/episode?id={ID}")
        page.keyboard.press("2")
        saved(page)
        assert query("SELECT reviewer, score FROM reviews") == [("tester", 2)]

        page.goto(f"{team.url}/sign-in?then=//elsewhere.example")
        page.get_by_role("button", name="Sign out").click()
        expect(page).to_have_url(f"{team.url}/sign-in?then=%2F")


def test_stored_tokens_leave_every_file_and_their_reviews_stay(label, client, flora, query):
    label(write_episode("data", 0, 1), "--only", "outcome", postprocess=True)
    client.edit(ID, "outcome", score=5)
    lake = Lake("flora-lake")
    row = lake.read(REVIEWS).to_dicts()[0]
    names = {2: TOKEN, 3: OTHER}
    lake.append(REVIEWS, [row | {"sequence": n, "reviewer": name} for n, name in names.items()])
    flora("mix", "successes")
    scrub_tokens(lake, {})
    assert TOKEN not in {name for (name,) in query("SELECT reviewer FROM reviews")}
    scrub_tokens(lake, {"first": TOKEN, "second": OTHER})
    reviewers = query("SELECT reviewer FROM reviews ORDER BY sequence")
    assert reviewers == [("tester",), ("first",), ("second",)]
    for path in (path for path in Path("flora-lake").rglob("*") if path.is_file()):
        is_table = path.suffix == ".parquet"
        content = repr(pl.read_parquet(path).to_dicts()) if is_table else repr(path.read_bytes())
        assert TOKEN not in content, path
        assert OTHER not in content, path
