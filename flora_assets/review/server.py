"""The routes, and who may use them."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any
from urllib.parse import urlencode

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import BaseModel, ConfigDict, ValidationError

from flora_assets.errors import EpisodeError, FloraError, UsageError
from flora_assets.lake.store import Lake
from flora_assets.review import evidence
from flora_assets.review.edits import ConflictError, Edit, save
from flora_assets.review.episode import EpisodeReview, UnknownError
from flora_assets.review.episode_list import Filters
from flora_assets.review.media import frames_of, poster
from flora_assets.review.pages import STATIC, Pages, render
from flora_assets.review.refresher import Refresher
from flora_assets.video.recording import Recording

_HOSTS = ("127.0.0.1", "localhost")
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob: data:; "
    "style-src 'self' 'unsafe-inline'; frame-ancestors 'none'; base-uri 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_FOR_GOOD = {"Cache-Control": "private, max-age=86400, immutable"}  # The URL names the revision.
_STATUSES = {UnknownError: 404, UsageError: 400, EpisodeError: 502, FloraError: 500}

_html = partial(web.Response, content_type="text/html", headers={"Cache-Control": "no-store"})


class Query(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    id: str = ""
    revision: str = ""
    action: str = ""
    number: int = 0
    step: str = ""
    key: str = ""
    start_s: float = 0
    end_s: float = 0


class Routes:
    """Each runs in a thread. Media is named by episode, and never by path."""

    def __init__(self, lake: Lake, reviewer: str, refresher: Refresher) -> None:
        self._lake, self._reviewer, self._refresher = lake, reviewer, refresher
        self._pages = Pages(lake)

    def episodes(self, _: Query, filters: Filters) -> web.Response:
        self._refresher.wait()
        return _html(text=self._pages.episodes(filters))

    def episode(self, query: Query, filters: Filters) -> web.Response:
        self._refresher.wait(query.id)
        return _html(text=self._pages.episode(query.id, filters))

    def following(self, query: Query, filters: Filters) -> web.Response:
        place = self._pages.following(query.id, query.action, filters)
        path = f"/episode?{urlencode(place)}&" if place else "/?"
        return web.Response(status=303, headers={"Location": path + filters.query()})

    def overview(self, *_: object, alone: bool = False) -> web.Response:
        self._refresher.wait()
        return _html(text=self._pages.overview(alone=alone))

    def thumbnail(self, query: Query, _: Filters) -> web.Response:
        jpeg = poster(self._recording(query))
        return web.Response(body=jpeg, content_type="image/jpeg", headers=_FOR_GOOD)

    def frames(self, query: Query, _: Filters) -> web.Response:
        return _jpegs(self._pages.media.chunk(self._recording(query), query.number))

    def evidence(self, query: Query, _: Filters) -> web.Response:
        found = evidence.exchanges(EpisodeReview.load(self._lake, query.id), query.step)
        return web.json_response(
            [each.describe() for each in evidence.about(found, query.start_s, query.end_s)]
        )

    def evidence_frames(self, query: Query, _: Filters) -> web.Response:
        episode = EpisodeReview.load(self._lake, query.id)
        for each in evidence.exchanges(episode, query.step):
            if each.key == query.key:
                return _jpegs(frames_of(episode.recording, each.question.request.frame_plans))
        raise UnknownError("No such request is behind this episode's labels.")

    def edit(self, query: Query, edit: Edit) -> web.Response:
        episode = EpisodeReview.load(self._lake, query.id)
        try:
            save(episode, edit, self._reviewer)
        except ConflictError:
            return web.json_response(episode.with_latest_reviews().labels(), status=409)
        self._refresher.request(episode.recording)
        return web.json_response(episode.with_latest_reviews().labels())

    def _recording(self, query: Query) -> Recording:
        if recording := self._pages.media.recording((query.id, query.revision)):
            return recording
        raise UnknownError(f"The lake has no such revision of {query.id}. Reload the page.")


def _jpegs(jpegs: list[bytes]) -> web.Response:
    """Each after its length, in four bytes."""
    body = b"".join(len(jpeg).to_bytes(4) + jpeg for jpeg in jpegs)
    return web.Response(body=body, content_type="application/octet-stream")


def _in_thread(route: Callable[[Query, Any], web.Response]) -> Handler:
    async def handle(request: web.Request) -> web.Response:
        try:
            query = Query.model_validate(dict(request.query))
            given = (
                Edit.model_validate_json(await request.read())
                if request.method == "POST"
                else Filters.model_validate(dict(request.query))
            )
        except ValidationError as error:
            problem = error.errors()[0]
            raise UsageError(f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}") from None
        return await asyncio.to_thread(route, query, given)

    return handle


@web.middleware
async def _guard(request: web.Request, handler: Handler) -> web.StreamResponse:
    # Another site's name can be made to point at loopback, and its pages can post forms here.
    is_foreign = request.method == "POST" and request.headers.get("Origin") != (
        f"http://{request.host}"
    )
    if request.host.partition(":")[0] not in _HOSTS or is_foreign:
        return web.Response(status=403, text="Only this machine's own review page may ask.")
    try:
        response = await handler(request)
    except (UnknownError, EpisodeError, FloraError) as error:
        status = next(code for kind, code in _STATUSES.items() if isinstance(error, kind))
        is_page = "text/html" in request.headers.get("Accept", "")
        response = (
            _html(text=render("error", message=str(error)), status=status)
            if is_page
            else web.Response(text=str(error), status=status)
        )
    response.headers.update(_HEADERS)
    return response


def application(lake: Lake, reviewer: str, refresher: Refresher) -> web.Application:
    routes, app = Routes(lake, reviewer, refresher), web.Application(middlewares=[_guard])
    pages: dict[str, Callable[[Query, Filters], web.Response]] = {
        "/": routes.episodes,
        "/episode": routes.episode,
        "/next": routes.following,
        "/overview": routes.overview,
        "/overview.html": partial(routes.overview, alone=True),
        "/media/thumbnail": routes.thumbnail,
        "/media/frames": routes.frames,
        "/media/evidence": routes.evidence_frames,
        "/api/evidence": routes.evidence,
    }
    app.add_routes([web.get(path, _in_thread(route)) for path, route in pages.items()])
    app.add_routes([web.post("/api/edits", _in_thread(routes.edit)), web.static("/static", STATIC)])
    return app
