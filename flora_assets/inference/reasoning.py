"""Token limits for answers. A model that reasons does so out of the answer's limit."""

from collections.abc import Iterable

from flora_assets.inference.markup import starts_thinking
from flora_assets.inference.profile import ServerProfile
from flora_assets.inference.request import Answer

_FIRST_ROOM, _MAX_USUAL_ROOM, _MAX_ROOM = 2048, 16_384, 65_536
_ROOM_GROWTH = 4


def learn_reasoning(profile: ServerProfile, answer: Answer) -> None:
    """If the model reasoned, leave room for that in every later answer."""
    shows_reasoning = any(
        sample.reasoning or starts_thinking(sample.text) or not (sample.finished or sample.text)
        for sample in answer.samples
    )
    if answer.reasoning_tokens or shows_reasoning:
        needed = 0 if answer.is_cut_off else min(_MAX_USUAL_ROOM, 2 * answer.reasoning_tokens)
        profile.reasoning_room = max(profile.reasoning_room, _FIRST_ROOM, needed)


def answer_limit(max_tokens: int, profile: ServerProfile, earlier: Iterable[Answer]) -> int:
    """Return the token limit of a request's next attempt, given the answers to earlier ones."""
    cut_offs = sum(answer.is_cut_off for answer in earlier)
    if profile.reasoning_room:
        return max_tokens + min(_MAX_ROOM, profile.reasoning_room * int(_ROOM_GROWTH**cut_offs))
    # An answer that loops often ends at a higher temperature, so the limit is tried twice.
    return min(max(max_tokens, _MAX_ROOM), max_tokens << max(0, cut_offs - 1))
