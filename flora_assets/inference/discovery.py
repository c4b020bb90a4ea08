"""Finding out what a server takes, with a few tiny requests."""

import math
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

from flora_assets.config.schema import Model
from flora_assets.errors import FieldRefusedError, ServerError, ServerLimitError
from flora_assets.inference.capacity import USUAL_FRAMES, context_needed
from flora_assets.inference.frame_check import blank_frames, measure_image, missing_tokens
from flora_assets.inference.prices import has_list_price
from flora_assets.inference.profile import ServerProfile, TokenCounts
from flora_assets.inference.providers.base import (
    CACHE_OPTIONS,
    MAX_TOKENS_FIELDS,
    Json,
    ServerInfo,
    provider_for,
    recognized_provider,
)
from flora_assets.inference.reasoning import learn_reasoning
from flora_assets.inference.registry import PROVIDERS, takes_video
from flora_assets.inference.request import GREETING, Answer, RefusedError, Request
from flora_assets.inference.server import Caller, Server, connect_server

_SMALL, _MEDIUM, _LARGE = (256, 256), (320, 320), (704, 704)
_VIDEO_SIDE = 64
_MOST_IMAGE_PROBES = 4
_PROJECTOR_TOKENS = 800
"""For a model with a projector file, Ollama drops images as if each took 768 tokens."""
_LAPTOP_CONTEXT = 40_960
"""More would take gigabytes of memory for little gain."""
_PROSE = "The arm moves to the table, picks up the red cup and puts it down beside the bowl. " * 6


async def discover(model: Model, caller: Caller) -> None:
    """Fill the caller's profile with what the server takes. A `body_limit` in it is tested."""
    profile = caller.profile
    async with connect_server(model, caller) as server:
        info = await _describe(server)
    known = (each for each in PROVIDERS.plugins_first() if each.recognizes(info))
    provider = next(known, PROVIDERS["compatible"])
    profile.server, profile.shutdown_date = provider.name, _shutdown_date(info.card, model.name)
    is_api_given = "api" in model.model_fields_set
    may_be_vllm = provider.name == "compatible" and model.api == "vllm"
    if may_be_vllm and not has_list_price(model) and await _takes_vllm_requests(model, caller):
        profile.server = "vllm"
    if not is_api_given:
        model = model.model_copy(update={"api": profile.server})
    if PROVIDERS[model.api].takes_video:
        return  # `Preflight` checks vLLM before each step, through routes that cost nothing.
    async with connect_server(model, caller) as server:
        greeting = await _learn_fields(server)
        if profile.body_limit and await server.answers_greeting(profile.body_limit.refused_bytes):
            profile.body_limit = None
        await _learn_token_counts(server, greeting)
        if profile.keeps_settings:
            return  # Its requests have worked so far, so only a limit that one meets changes them.
        profile.max_images, profile.context = provider.max_images, _stated_context(info.card)
        if profile.server == "ollama":
            profile.context = await _ollama_context(server, info.url)
            if model.api == "ollama":
                await _ask_ollama_for_context(server, info.url)
        # For a model that is sold by the token this request would not be tiny. Its limits are
        # learned from its refusals, which cost nothing.
        if not profile.context and (provider.is_self_hosted or not has_list_price(model)):
            await _learn_capacity(server)


async def _describe(server: Server) -> ServerInfo:
    """Read the model list of the first URL that answers."""
    for url in server.model.url:
        status, listing = await server.http.try_once(f"{url}/models")
        if status:
            break
    card: Json = {}
    with suppress(LookupError, TypeError, ValueError):
        cards = {each["id"]: {"shutdown_date": None} | each for each in listing["data"]}
        # An adapter's entry leaves out what its base model's entry says.
        card = next(iter(cards.values()), {}) | {
            key: value
            for key, value in cards.get(server.model.name, {}).items()
            if value or key == "shutdown_date"
        }
    if status == 0 or any(each.recognizes(ServerInfo(url, card)) for each in PROVIDERS.values()):
        return ServerInfo(url, card)
    status, version = await server.http.try_once(f"{url.removesuffix('/v1')}/api/version")
    return ServerInfo(url, card, status == 200 and "version" in str(version))


def _shutdown_date(card: Json, name: str) -> str | None:
    date = card.get("shutdown_date") if card.get("id") == name else None
    if isinstance(date, int):
        date = datetime.fromtimestamp(date, UTC).date()
    return str(date) if date else None


def _stated_context(card: Json) -> int | None:
    meta = card["meta"] if isinstance(card.get("meta"), dict) else {}
    stated = card.get("max_model_len") or card.get("context_length") or meta.get("n_ctx")
    return stated if isinstance(stated, int) else None


async def _ollama_context(server: Server, url: str) -> int | None:
    _, loaded = await server.http.try_once(f"{url.removesuffix('/v1')}/api/ps")
    with suppress(LookupError, TypeError):
        for each in loaded["models"]:
            if server.model.name in (each["name"], each["name"].removesuffix(":latest")):
                return _stated_context(each)
    return None


async def _ask_ollama_for_context(server: Server, url: str) -> None:
    """Plan for the context that a usual request needs, as far as the model and a laptop allow."""
    profile, model = server.profile, server.model
    _, shown = await server.http.try_once(
        f"{url.removesuffix('/v1')}/api/show", {"model": model.name}
    )
    with suppress(LookupError, TypeError, AttributeError, ValueError):
        longest = max(v for k, v in shown["model_info"].items() if k.endswith(".context_length"))
        profile.reserved_per_image = _PROJECTOR_TOKENS if shown.get("projector_info") else 0
        needed = context_needed(profile, model)
        wanted = min(longest, needed if model.max_frames else min(needed, _LAPTOP_CONTEXT))
        if wanted > (profile.context or 0):
            profile.context, profile.asks_for_context = wanted, True


async def _takes_vllm_requests(model: Model, caller: Caller) -> bool:
    """Return whether it takes vLLM's requests with all of their frames, as behind a gateway."""
    patience_s = min(2, model.patience_s)
    as_vllm = model.model_copy(update={"transport": "video", "patience_s": patience_s})
    new_caller = replace(caller, profile=ServerProfile(server="compatible"))
    async with connect_server(as_vllm, new_caller) as server:
        try:
            full = await server.preflight(*blank_frames(USUAL_FRAMES, _VIDEO_SIDE, _VIDEO_SIDE))
            half = await server.preflight(
                *blank_frames(USUAL_FRAMES // 2, _VIDEO_SIDE, _VIDEO_SIDE)
            )
        except RefusedError as error:
            if "--trust-request-mm-kwargs" in str(error):
                raise ServerError(f"{error}\n{provider_for(as_vllm).remedy(str(error))}") from None
            return False
        except ServerError:
            return False  # The requests that follow report it, if it was not about the video.
        if full.prompt_tokens != half.prompt_tokens:
            return True
        # Either it skips or drops frames of a video, or its counts mean nothing.
        longer = await server.preflight(replace(GREETING, parts=(_PROSE, *GREETING.parts)), [])
        with suppress(RefusedError):
            images = Server(as_vllm.model_copy(update={"transport": "images"}), server.http, caller)
            image = await images.preflight(*blank_frames(2, *_SMALL))
            return longer.prompt_tokens == image.prompt_tokens == full.prompt_tokens
        return False


async def _learn_fields(server: Server) -> Answer:
    """Greet the server with every field. `Server` itself drops those that a refusal names."""
    request, profile = replace(GREETING, logprobs=True), server.profile
    try:
        answer = await server.preflight(request, [])
    except RefusedError as refusal:
        fields = provider_for(server.model, profile).adjustable_fields(request)
        suspects = [name for name in fields if name not in (*MAX_TOKENS_FIELDS, "top_logprobs")]
        profile.refused_fields.update(suspects)
        try:
            answer = await server.preflight(request, [])
        except RefusedError:
            advice = "Check extra_body under [models]." if server.model.extra_body else ""
            raise FieldRefusedError(
                f"{server.model.name} refuses even a short text: {refusal} {advice}".strip()
            ) from None
        for name in suspects:
            profile.refused_fields.remove(name)
            try:
                answer = await server.preflight(request, [])
            except RefusedError:
                profile.refused_fields.add(name)
    learn_reasoning(profile, answer)
    asked = "logprobs" in provider_for(server.model, profile).adjustable_fields(request)
    profile.gives_logprobs = asked and bool(answer.samples[0].tokens or not answer.samples[0].text)
    return answer


async def _learn_token_counts(server: Server, greeting: Answer) -> None:
    longer = replace(GREETING, parts=(_PROSE, *GREETING.parts))
    short = greeting.prompt_tokens or 0
    try:
        per_character = max(0, ((await server.preflight(longer, [])).prompt_tokens or 0) - short)
        counts = TokenCounts(per_request=0, per_character=per_character / len(_PROSE))
        counts.per_request = short - counts.text(GREETING)
        small = await measure_image(server, counts, *_SMALL)
    except RefusedError as error:
        raise ServerError(
            f"{server.model.name} refuses a request with one small image: {error}\n"
            "Flora needs a vision-language model: choose one with --model."
        ) from None
    if small < 1 and not per_character:
        server.caller.warn(
            f"{server.model.url[0]} does not count a prompt's tokens, so Flora cannot tell whether "
            "it drops frames. If its context is small, lower max_frames under [models]."
        )
        return
    # The time that is written before an image takes tokens even if the image is ignored.
    if small <= max(9, counts.per_character * len("<0.00 s>")) + 1:
        raise ServerError(
            f"{server.model.name} ignores images: one adds {small:.0f} tokens to a prompt. "
            "Flora needs a vision-language model: choose one with --model."
        )
    counts.per_image["{}x{}".format(*_SMALL)] = small
    with suppress(RefusedError, ServerLimitError):
        if (large := await measure_image(server, counts, *_LARGE)) >= small:
            counts.per_image["{}x{}".format(*_LARGE)] = large
    server.profile.tokens = counts


async def _learn_capacity(server: Server) -> None:
    """Send a usual number of small frames, and see whether all of them are counted."""
    profile = server.profile
    request, jpegs = blank_frames(min(USUAL_FRAMES, profile.max_images or USUAL_FRAMES), *_MEDIUM)
    try:
        answer = await server.preflight(request, jpegs)
    except (RefusedError, ServerLimitError):
        return  # Any limit that the refusal states is in the profile by now.
    if (counts := profile.tokens) and missing_tokens(counts, request, answer) > 0:
        counts.per_image["{}x{}".format(*_MEDIUM)] = await measure_image(server, counts, *_MEDIUM)
        if missing_tokens(counts, request, answer) > 0:
            if kept := await _images_kept(server, counts, request, answer):
                profile.max_images = kept
            else:
                profile.context = answer.prompt_tokens


async def _images_kept(
    server: Server, counts: TokenCounts, request: Request, answer: Answer
) -> int | None:
    """Return how many images a server that dropped some keeps, or None if its context is full."""
    image, sent = counts.image(*_MEDIUM), request.image_sizes().total()
    # In a full context, text this long would push images out, and the count would hardly grow.
    prose = _PROSE * math.ceil(4 * image / (len(_PROSE) * (counts.per_character or 0.25)))
    least = (answer.prompt_tokens or 0) + 2 * image
    with suppress(RefusedError, ServerLimitError):
        for _ in range(_MOST_IMAGE_PROBES):
            request, jpegs = blank_frames(sent, *_MEDIUM)
            request = replace(request, parts=(prose, *request.parts))
            answer = await server.preflight(request, jpegs)
            if (answer.prompt_tokens or 0) < least:
                return None
            if (missing := missing_tokens(counts, request, answer)) <= 0:
                return sent
            sent = max(1, sent - round(missing / image))
    return None


def describe_profile(model: Model, profile: ServerProfile) -> str:
    """Return one line about what was chosen for a model. `model` has the adapted settings."""
    provider = provider_for(model, profile)
    chosen = ["frames as video" if takes_video(model) else "frames as images"]
    if model.max_frames:
        chosen.append(f"at most {model.max_frames} a request")
    if model.max_pixels:
        chosen.append(f"of at most {model.max_pixels:,} pixels")
    if profile.context:
        chosen.append(f"a context of {profile.context:,} tokens")
    if model.constrain and provider.takes_grammar:
        chosen.append("answers held to a grammar")
    if profile.reasoning_room:
        effort = provider.encode(GREETING, []).get("reasoning_effort", "the default")
        chosen.append(f"reasoning at {effort} effort")
    if refused := sorted(profile.refused_fields - {"logprobs", CACHE_OPTIONS, *MAX_TOKENS_FIELDS}):
        chosen.append(f"no {' or '.join(refused)}")
    if not profile.gives_logprobs:
        chosen.append("no logprobs (so reward comes from the score)")
    return f"{model.name} on {recognized_provider(model, profile).title}: {', '.join(chosen)}"
