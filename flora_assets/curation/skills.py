"""Parsing an English caption into a skill, an object and a hand, using rules and no model."""

import re
from collections import defaultdict
from dataclasses import dataclass
from itertools import takewhile

from flora_assets.config.taxonomy import Taxonomy
from flora_assets.core.text import LIMB, named_hand

UNMAPPED = "unmapped"

_PREAMBLE = re.compile(
    r"^(?:(?:please|then|now|next|first|finally|again|(?!apply)\w{3,}ly|(?:try|attempt)s? to"
    rf"|(?:with|using) [\w ]*?{LIMB}|us(?:e|es) [\w ]*? to"
    r"|(?:the |a )?(?:(?:left|right|both|robot|robotic) )*"
    rf"(?:{LIMB}(?! over| the| off)|robot|person|human)(?: is)?"
    r")[ ,:]+)*"
)
_ARTICLES = {"a", "an", "the", "your", "its", "their", "his", "her", "this", "that", "some"}
_PARTICLES = {"up", "down", "on", "off", "out", "over", "open", "closed", "shut", "back", "away"}
_CLAUSE_ENDS = {",", ";", ".", "and", "then", "while", "until", "so", "by", "with", "using"}
_OBJECT_ENDS = {
    *_CLAUSE_ENDS,
    *("above", "across", "against", "along", "apart", "around", "aside", "at", "behind", "below"),
    *("beside", "between", "clockwise", "counterclockwise", "for", "forward", "from", "in"),
    *("inside", "into", "near", "next", "onto", "steady", "through", "to", "together", "toward"),
    *("towards", "under", "upright", "upward", "downward", "which", "again", "flat", "still"),
    *_PARTICLES,
}
_IRREGULAR = {"took": "take", "held": "hold", "got": "get", "hung": "hang", "laid": "lay"}
_IRREGULAR |= {"brought": "bring", "gave": "give", "threw": "throw", "slid": "slide"}
_NOT_PLURAL = ("ss", "us", "is", "scissors", "pliers", "tongs", "tweezers", "pants", "lens")


@dataclass(frozen=True)
class Skill:
    """A parsed caption: its verb as written, and its canonical skill, object and hand."""

    verb: str | None
    skill: str
    object: str | None
    hand: str | None


class SkillReader:
    """A caption parser that uses a taxonomy's skills and objects."""

    def __init__(self, taxonomy: Taxonomy) -> None:
        self._skills: dict[str, dict[tuple[str, ...], str]] = defaultdict(dict)
        self._objects: dict[tuple[str, ...], str] = {}
        for layer in taxonomy.layers():
            for skill, phrases in layer.skills.items():
                for verb, *rest in map(_words, phrases):
                    self._skills[verb][tuple(rest)] = skill
            for name, phrases in layer.objects.items():
                self._objects |= {tuple(map(_singular, _words(p))): name for p in phrases}

    def read(self, caption: str) -> Skill:
        """Parse a caption. Its skill is `unmapped` if no phrase in the taxonomy matches."""
        text = " ".join(caption.lower().split())
        words = _words(_PREAMBLE.sub("", text)) or _words(text)
        verb, *rest = [word for word in words if word not in _ARTICLES] or [""]
        phrasings = next((self._skills[v] for v in stems(verb) if v in self._skills), {})
        matches = [(p, after) for p in phrasings if (after := _match_phrase(p, rest)) is not None]
        phrase, rest = max(matches, key=lambda match: len(match[0]), default=((), rest))
        skill = phrasings.get(phrase, UNMAPPED)
        return Skill(verb or None, skill, self._object(rest), named_hand(text))

    def _object(self, words: list[str]) -> str | None:
        while words and words[0] in _OBJECT_ENDS - _CLAUSE_ENDS:
            words = words[1:]
        phrase = takewhile(lambda word: word not in _OBJECT_ENDS, words)
        nouns = tuple(
            _singular(w) for w in phrase if not re.fullmatch(r"(?!assembly)\w{4,}ly|it", w)
        )
        if not nouns or re.fullmatch(LIMB, nouns[-1]):
            return None
        endings = (nouns[start:] for start in range(len(nouns)))
        return next((self._objects[end] for end in endings if end in self._objects), nouns[-1])


def _words(text: str) -> list[str]:
    return re.findall(r"\.\.\.|\w+(?:-\w+)*|[,;.]", text)


def _match_phrase(phrase: tuple[str, ...], words: list[str]) -> list[str] | None:
    """Match the rest of a verb's phrase, and return the words in which to find the object.

    Return None if the phrase does not match.
    """
    if phrase[:1] != ("...",):
        return words[len(phrase) :] if tuple(words[: len(phrase)]) == phrase else None
    for end in range(1, len(words)):
        if tuple(words[end : end + len(phrase) - 1]) == phrase[1:]:
            # In "turn the knob on the stove", "on" starts a location and is not part of the verb.
            following = words[end + len(phrase) - 1 :][:1]
            is_particle = phrase[1:] != ("on",) or set(following) <= _OBJECT_ENDS
            return words[:end] if is_particle else None
        if words[end] in _CLAUSE_ENDS:
            break
    return None


def stems(verb: str) -> list[str]:
    """Return the words of which this may be a form."""
    stem = re.sub(r"(ing|ed|es|s)$", "", verb)
    return [verb, _IRREGULAR.get(verb, verb), f"{stem}e", stem, stem[:-1], f"{stem[:-1]}y"]


def _singular(noun: str) -> str:
    if noun.endswith(_NOT_PLURAL) or len(noun) < 4:
        return noun
    endings = (("cookies", "cookie"), ("ies", "y"), ("knives", "knife"), ("lves", "lf"))
    for plural, single in endings:
        if noun.endswith(plural) and len(noun) > 4:
            return noun.removesuffix(plural) + single
    return re.sub(r"(?<=ch|sh|ss|to)es$|(?<=x)es$|s$", "", noun)
