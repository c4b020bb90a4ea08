"""The review server's routes, and the guard that keeps other websites out."""

import asyncio
import re
from collections.abc import Callable
from functools import partial
from typing import Any
from urllib.parse import urlencode

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware
from pydantic import BaseModel, ConfigDict, ValidationError

from flora_assets.errors import EpisodeError, FloraError, UsageError
from flora_assets.lake.store import Lake
from flora_assets.review import evidence
from flora_assets.review.access import Access
from flora_assets.review.edits import ConflictError, save, save_all
from flora_assets.review.episode import EpisodeReview, NotFoundError
from flora_assets.review.episode_list import Filters
from flora_assets.review.media import frames_of, poster
from flora_assets.review.messages import SENT, Edit, Edits
from flora_assets.review.pages import STATIC, Pages, render
from flora_assets.review.refresher import Refresher
from flora_assets.video.recording import Recording

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob: data:; "
    "style-src 'self' 'unsafe-inline'; frame-ancestors 'none'; base-uri 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_IMMUTABLE = {"Cache-Control": "private, max-age=86400, immutable"}  # The URL names the revision.
_STATUSES = {NotFoundError: 404, UsageError: 400, EpisodeError: 502, FloraError: 500}
_OPEN_TO_ALL = ("/sign-in", "/static/base.css", "/static/episodes.css")
_REVIEWER = web.RequestKey("reviewer", str)

_html = partial(web.Response, content_type="text/html", headers={"Cache-Control": "no-store"})


class UrlParams(BaseModel):
    """The URL parameters that say which episode, frames or request a route is asked for."""

    model_config = ConfigDict(allow_inf_nan=False)

    reviewer: str = ""
    """Set by the server, whatever the URL says."""
    origin: str = ""
    """Likewise: the address at which the browser reaches the server."""
    id: str = ""
    revision: str = ""
    action: str = ""
    is_finished: bool = False
    number: int = 0
    step: str = ""
    key: str = ""
    by: str = ""
    start_s: float = 0
    end_s: float = 0


class Routes:
    """The request handlers. Each runs in a thread. Media is addressed by episode, never by path."""

    def __init__(self, lake: Lake, reviewer: str, refresher: Refresher) -> None:
        self._lake, self._reviewer, self._refresher = lake, reviewer, refresher
        self._pages = Pages(lake)

    def episodes(self, query: UrlParams, filters: Filters) -> web.Response:
        """Serve the episode list."""
        self._refresher.wait()
        page = self._pages.episodes(filters, query.reviewer, is_finished=query.is_finished)
        return _html(text=page)

    def episode(self, query: UrlParams, filters: Filters) -> web.Response:
        """Serve one episode's page."""
        self._refresher.wait(query.id)
        return _html(text=self._pages.episode(query.id, filters, query.reviewer))

    def following(self, query: UrlParams, filters: Filters) -> web.Response:
        """Redirect to the next item to review, or to the list if none is left."""
        target = self._pages.following(query.id, query.action, filters, query.reviewer)
        path = f"/episode?{urlencode(target)}&" if target else "/?is_finished=true&"
        return web.Response(status=303, headers={"Location": path + filters.query()})

    def overview(self, query: UrlParams, _: Filters, *, standalone: bool = False) -> web.Response:
        """Serve the overview page."""
        self._refresher.wait()
        page_url = query.origin if standalone else ""
        page = self._pages.overview(query.by, page_url=page_url, reviewer=query.reviewer)
        return _html(text=page)

    def thumbnail(self, query: UrlParams, _: Filters) -> web.Response:
        """Serve an episode's thumbnail."""
        jpeg = poster(self._recording(query))
        return web.Response(body=jpeg, content_type="image/jpeg", headers=_IMMUTABLE)

    def frames(self, query: UrlParams, _: Filters) -> web.Response:
        """Serve one chunk of an episode's frames."""
        return _jpegs(self._pages.media.chunk(self._recording(query), query.number))

    def evidence(self, query: UrlParams, _: Filters) -> web.Response:
        """Serve the requests and answers behind the label of an interval."""
        found = evidence.exchanges(EpisodeReview.load(self._lake, query.id), query.step)
        exchanges = evidence.for_interval(found, query.start_s, query.end_s)
        return web.json_response([each.describe() for each in exchanges])

    def evidence_frames(self, query: UrlParams, _: Filters) -> web.Response:
        """Serve the frames that were sent in one request."""
        episode = EpisodeReview.load(self._lake, query.id)
        for each in evidence.exchanges(episode, query.step):
            if each.key == query.key:
                return _jpegs(frames_of(episode.recording, each.question.request.frame_plans))
        raise NotFoundError("No such request is behind this episode's labels.")

    def edit(self, query: UrlParams, sent: Edit | Edits) -> web.Response:
        """Save edits and return the latest labels, with status 409 if the edits were stale."""
        reviewer, refused = query.reviewer or self._reviewer, {}
        queue = sent.queue if isinstance(sent, Edits) else None
        episode = EpisodeReview.load(self._lake, query.id).in_queue(queue, reviewer)
        self._pages.claims.claim(episode.recording.revision, reviewer)
        try:
            if isinstance(sent, Edit):
                save(episode, sent, reviewer)
            else:
                refused = save_all(episode, sent, reviewer)
        except ConflictError:
            return web.json_response(episode.with_latest_reviews().labels(), status=409)
        self._refresher.request(episode.recording)
        return web.json_response(episode.with_latest_reviews().labels() | {"refused": refused})

    def _recording(self, query: UrlParams) -> Recording:
        if recording := self._pages.media.recording((query.id, query.revision)):
            return recording
        raise NotFoundError(f"The lake has no such revision of {query.id}. Reload the page.")


def _jpegs(jpegs: list[bytes]) -> web.Response:
    """Return a response in which each JPEG is preceded by its length, in four bytes."""
    body = b"".join(len(jpeg).to_bytes(4) + jpeg for jpeg in jpegs)
    return web.Response(body=body, content_type="application/octet-stream")


def _in_thread(route: Callable[[UrlParams, Any], web.Response]) -> Handler:
    async def handle(request: web.Request) -> web.Response:
        try:
            scheme = request.headers.get("X-Forwarded-Proto", request.scheme)
            host = request.headers.get("X-Forwarded-Host", request.host)
            own = {"reviewer": request[_REVIEWER], "origin": f"{scheme}://{host}"}
            query = UrlParams.model_validate({**request.query, **own})
            payload: BaseModel = Filters.model_validate(dict(request.query))
            if request.method == "POST":
                payload = SENT.validate_json(await request.read())
        except ValidationError as error:
            problem = error.errors()[0]
            raise UsageError(f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}") from None
        return await asyncio.to_thread(route, query, payload)

    return handle


def _sign_in(access: Access) -> Handler:
    async def handle(request: web.Request) -> web.Response:
        form, then = await request.post(), request.query.get("then", "")
        is_own_page = re.fullmatch(r"/(\w[\w.]*)?(\?[!-~]*)?", then)
        response = web.Response(status=303, headers={"Location": then if is_own_page else "/"})
        given = str(form.get("credential", ""))
        if "sign_out" in form:
            access.forget(response)
        elif access.name_for(given):
            access.remember(request, response, given)
        else:
            is_wrong, name = request.method == "POST", access.reviewer(request, "")
            page = render("sign_in", access=access, is_wrong=is_wrong, name=name)
            return _html(text=page, status=401 if is_wrong else 200)
        return response

    return handle


def _guard(access: Access, default_reviewer: str) -> Middleware:
    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        if access.is_from_another_site(request):
            return web.Response(status=403, text="Only the review page itself may ask.")
        is_page = "text/html" in request.headers.get("Accept", "")
        if reviewer := access.reviewer(request, default_reviewer):
            request[_REVIEWER] = reviewer
        elif request.path not in _OPEN_TO_ALL:
            if is_page:
                then = urlencode({"then": request.raw_path})
                return web.Response(status=303, headers={"Location": f"/sign-in?{then}"})
            return web.Response(status=401, text="You are not signed in. Do that in another tab.")
        try:
            response = await handler(request)
        except (NotFoundError, EpisodeError, FloraError) as error:
            status = next(code for kind, code in _STATUSES.items() if isinstance(error, kind))
            if is_page:
                response = _html(text=render("error", message=str(error)), status=status)
            else:
                response = web.Response(text=str(error), status=status)
        response.headers.update(_HEADERS)
        return response

    return guard


def application(
    lake: Lake, reviewer: str, refresher: Refresher, access: Access | None = None
) -> web.Application:
    """Return the review server's aiohttp application. `reviewer` is whoever gives no name."""
    routes, access = Routes(lake, reviewer, refresher), access or Access()
    app = web.Application(middlewares=[_guard(access, reviewer)])
    app.add_routes([route("/sign-in", _sign_in(access)) for route in (web.get, web.post)])
    pages: dict[str, Callable[[UrlParams, Filters], web.Response]] = {
        "/": routes.episodes,
        "/episode": routes.episode,
        "/next": routes.following,
        "/overview": routes.overview,
        "/overview.html": partial(routes.overview, standalone=True),
        "/media/thumbnail": routes.thumbnail,
        "/media/frames": routes.frames,
        "/media/evidence": routes.evidence_frames,
        "/api/evidence": routes.evidence,
    }
    app.add_routes([web.get(path, _in_thread(route)) for path, route in pages.items()])
    app.add_routes([web.post("/api/edits", _in_thread(routes.edit)), web.static("/static", STATIC)])
    return app
