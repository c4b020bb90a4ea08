"""Who is asking, and whether they may."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from hmac import compare_digest
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network
from pathlib import Path
from typing import Annotated, Self
from urllib.parse import quote, unquote, urlsplit

from aiohttp import web
from pydantic import BaseModel, ConfigDict, Field, field_validator

from flora_assets.catalog.reviewers import looks_like_token
from flora_assets.config.files import read_document
from flora_assets.core.notices import PROXY_HEADER
from flora_assets.errors import UsageError

LOOPBACK = ("127.0.0.1", "localhost")
_COOKIE_S = 30 * 86_400
_MAX_NAME = 100


class _TokensFile(BaseModel):
    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True)

    tokens: dict[str, Annotated[str, Field(min_length=16)]] = Field(min_length=1)

    @field_validator("tokens")
    @classmethod
    def _differ(cls, tokens: dict[str, str]) -> dict[str, str]:
        if len(set(tokens.values())) < len(tokens):
            raise ValueError("two reviewers have the same token")
        return tokens


@dataclass(frozen=True)
class Access:
    """How reviewers sign in. With neither tokens nor proxies, they only give a name."""

    tokens: Mapping[str, str] = field(default_factory=dict, repr=False)
    """By reviewer."""
    proxies: Sequence[IPv4Network | IPv6Network] = ()
    proxy_header: str = PROXY_HEADER

    @classmethod
    def of(cls, tokens: Path | None, proxies: Sequence[str], proxy_header: str) -> Self:
        """Read a file of tokens, and the addresses or networks of trusted proxies."""
        try:
            networks = [ip_network(proxy, strict=False) for proxy in proxies]
        except ValueError as error:
            raise UsageError(f"--proxy: {error}.") from None
        by_reviewer = read_document(tokens, _TokensFile).tokens if tokens else {}
        return cls(by_reviewer, networks, proxy_header)

    @property
    def requires_sign_in(self) -> bool:
        """Whether a reviewer must prove who they are."""
        return bool(self.tokens or self.proxies)

    @property
    def _cookie(self) -> str:
        """A browser sends a host's cookies to all of its ports, so a token's has its own name."""
        return "flora_token" if self.requires_sign_in else "flora_name"

    def reviewer(self, request: web.Request, default: str) -> str | None:
        """Return who is asking, or None if they have not signed in."""
        named = request.headers.get(self.proxy_header, "").strip()
        if named and any(ip_address(request.remote or "") in own for own in self.proxies):
            return named
        known = self.name_for(unquote(request.cookies.get(self._cookie, "")))
        return known or (None if self.requires_sign_in else default)

    def name_for(self, given: str) -> str | None:
        """Return the reviewer who signs in with this token or, where none is needed, this name."""
        if not self.requires_sign_in:
            name = " ".join(given.split())[:_MAX_NAME]
            return name if name and not looks_like_token(name) else None
        typed = given.strip().encode()
        return next(
            (n for n, own in self.tokens.items() if compare_digest(own.encode(), typed)), None
        )

    def remember(self, request: web.Request, response: web.Response, given: str) -> None:
        """Keep a reviewer signed in."""
        is_https = request.headers["Origin"].startswith("https:")
        response.set_cookie(
            self._cookie,
            quote(given),
            max_age=_COOKIE_S,
            httponly=True,
            samesite="Lax",
            secure=is_https,
        )

    def forget(self, response: web.Response) -> None:
        """Sign a reviewer out."""
        response.del_cookie(self._cookie)

    def is_from_another_site(self, request: web.Request) -> bool:
        """Return whether it is DNS rebinding, or a form that another site's page posts here."""
        if not self.requires_sign_in and request.host.partition(":")[0] not in LOOPBACK:
            return True
        hosts = request.host, request.headers.get("X-Forwarded-Host")
        origin = urlsplit(request.headers.get("Origin", "")).netloc
        return request.method == "POST" and not (origin and origin in hosts)
