"""The review server in a thread of this process, and a client that edits as the page does."""

import asyncio
import json
import re
import socket
import threading
import urllib.error
import urllib.request
from contextlib import contextmanager
from urllib.parse import urlencode

from aiohttp import web
from playwright.sync_api import expect

from flora_assets.catalog.opening import create_lake
from flora_assets.review.refresher import Refresher
from flora_assets.review.server import application


class Client:
    def __init__(self, url, headers=None):
        self.url, self._headers = url, headers or {}

    def as_reviewer(self, credential):
        return Client(self.url, {"Cookie": f"flora_name={credential}; flora_token={credential}"})

    def get(self, path, status=200, headers=None, body=None, **query):
        request = urllib.request.Request(
            f"{self.url}{path}?{urlencode(query)}", body, self._headers | (headers or {})
        )
        try:
            response = urllib.request.urlopen(request)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            content = response.read()
        assert response.status == status, content
        return content

    def data(self, episode_id, **query):
        page = self.get("/episode", id=episode_id, **query).decode()
        return json.loads(re.search(r'id="data">(.*?)</script>', page)[1])

    def edit(self, episode_id, change, *actions, status=200, **fields):
        """`actions` are by their place in the episode."""
        labels = self.data(episode_id)["labels"]
        ids = [labels["actions"][index]["segment_id"] for index in actions]
        body = json.dumps({"state": labels["state"], "change": change, "segment_ids": ids} | fields)
        answer = self.get("/api/edits", status, {"Origin": self.url}, body.encode(), id=episode_id)
        return json.loads(answer) if status in (200, 409) else answer.decode()

    def send(self, episode_id, *edits, queue="all", status=200):
        sent = {"state": self.data(episode_id)["labels"]["state"], "queue": queue, "edits": edits}
        body, origin = json.dumps(sent).encode(), {"Origin": self.url}
        return json.loads(self.get("/api/edits", status, origin, body, id=episode_id))

    def handed(self, **query):
        """The episode that Next leads to, if any."""
        found = re.search(r'id="data">(.*?)</script>', self.get("/next", **query).decode())
        return found and json.loads(found[1])["episode_id"]

    def listed(self, **filters):
        return re.findall(r'<b title="(.*?)"', self.get("/", **filters).decode())


def saved(page):
    expect(page.locator("#saving")).to_have_text("Saved")


@contextmanager
def serving(location, access=None):
    lake, loop, warnings = create_lake(location), asyncio.new_event_loop(), []
    refresher = Refresher(lake, warnings.append)
    runner, listener = (
        web.AppRunner(application(lake, "tester", refresher, access)),
        socket.create_server(("127.0.0.1", 0)),
    )
    loop.run_until_complete(runner.setup())
    loop.run_until_complete(web.SockSite(runner, listener).start())
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        yield Client(f"http://127.0.0.1:{listener.getsockname()[1]}")
    finally:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
        refresher.wait()
    assert warnings == []
