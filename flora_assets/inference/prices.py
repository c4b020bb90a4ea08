"""What tokens cost: by the settings, or else by the list prices in the genai-prices package."""

from contextlib import suppress
from functools import cache

from flora_assets.config.schema import Model
from flora_assets.inference.profile import ServerProfile
from flora_assets.inference.registry import PROVIDERS

_FLEX_DISCOUNT = 0.5


def token_cost(
    model: Model, profile: ServerProfile, prompt: float, completion: float, cached: float = 0
) -> float | None:
    """Return one request's cost, or None without prices. `cached` is part of `prompt`."""
    if (configured := model.cost(prompt, completion)) is not None:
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
        output_tokens=round(completion),
    )
    price = float(calc_price(usage, listed[0], provider_id=listed[1]).total_price)
    return price * _FLEX_DISCOUNT if model.service_tier == "flex" else price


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
