"""What tokens cost: by the settings, or else by the list prices in the genai-prices package."""

from contextlib import suppress
from functools import cache

from flora_assets.config.schema import Model
from flora_assets.inference.profile import ServerProfile
from flora_assets.inference.providers.base import CACHE_OPTIONS, bills_cache_writes
from flora_assets.inference.registry import PROVIDERS

FLEX_SHARE = 0.5
_CACHE_WRITE_SURCHARGE = 0.25


def token_cost(
    model: Model,
    profile: ServerProfile,
    prompt: float,
    completion: float,
    cached: float = 0,
    written: float | None = None,
) -> float | None:
    """Return one request's cost, or None without prices.

    `cached` and `written` are the parts of `prompt` that were read from a cache and written to it.
    Before the answer says, all of it counts as written if the server refused to turn that off.
    """
    if written is None:
        is_refused = CACHE_OPTIONS in profile.refused_fields
        written = prompt if is_refused and bills_cache_writes(model.name) else 0
    written = min(written, max(0, prompt - cached))
    configured = model.cost(prompt + _CACHE_WRITE_SURCHARGE * written, completion)
    if configured is not None:
        return configured
    if not model.url or model.backend == "vllm":
        return None
    if profile.server in PROVIDERS and PROVIDERS[str(profile.server)].is_self_hosted:
        return None
    if not (listed := _listed(model.name, model.url[0])):
        return None
    from genai_prices import Usage, calc_price

    usage = Usage(
        input_tokens=round(prompt),
        cache_read_tokens=round(min(cached, prompt)),
        cache_write_tokens=int(written),
        output_tokens=round(completion),
    )
    price = float(calc_price(usage, listed[0], provider_id=listed[1]).total_price)
    return price * FLEX_SHARE if model.service_tier == "flex" else price


def has_flex_tier(model: Model) -> bool:
    """Return whether a model is at its list price, and its seller has a slower tier for less."""
    is_listed = model.url and not model.service_tier and model.cost(1, 1) is None
    listed = _listed(model.name, model.url[0]) if is_listed else None
    return bool(listed and listed[1] in ("openai", "google"))


def has_list_price(model: Model) -> bool:
    """Return whether the model is one that a known provider sells."""
    return _listed(model.name, model.url[0]) is not None


@cache
def _listed(name: str, url: str) -> tuple[str, str] | None:
    """Find the model and its seller: by the URL, or for a gateway by the model's name alone."""
    from genai_prices import Usage, calc_price  # Imports slowly, and most vLLM runs never need it.

    bare_name = name.rpartition("/")[2]
    for reference, at in ((name, url), (bare_name, url), (bare_name, None)):
        with suppress(LookupError):
            found = calc_price(Usage(input_tokens=1), reference, provider_api_url=at)
            return reference, found.provider.id
    return None
