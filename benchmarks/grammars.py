"""How long xgrammar, which vLLM uses, takes to compile each grammar that Flora sends it."""

import random
import sys
import time
import tomllib

from benchmarks.measure import report
from flora_assets.config.rubric import Rubric
from flora_assets.core.notices import TINY_MODEL
from flora_assets.labels.catalog import example_requests
from tests.support.builders import RUBRIC, spec
from tests.support.processes import TOOLS

VOCABULARY = 250_000


def _specs():
    rubric = Rubric(**tomllib.loads(RUBRIC)).to_variant()
    return {
        "segments": spec("segments"),
        "segments, on contact sheets": spec("segments", strategy="sheets"),
        "captions": spec("captions"),
        "outcome, with a rationale": spec("outcome", rationale=True),
        "dense": spec("dense"),
        "a rubric": spec("rubric").with_variant(rubric),
    }


def _vocabulary():
    """A real tokenizer's 49,000 tokens, and others that are made by joining those."""
    from transformers import AutoTokenizer

    tokenizer, draw = AutoTokenizer.from_pretrained(TINY_MODEL), random.Random(0)
    real = sorted({tokenizer.decode([number]) for number in range(100, 49_000)})
    tokens = set(real)
    while len(tokens) < VOCABULARY:
        tokens.add(draw.choice(real) + draw.choice(real)[:3])
    return sorted(tokens)


def grammars():
    sys.path.append(str(TOOLS / "xgrammar"))
    import xgrammar

    tokens = xgrammar.TokenizerInfo([*_vocabulary(), "</s>"], stop_token_ids=[VOCABULARY])
    compiler = xgrammar.GrammarCompiler(tokens, max_threads=1, cache_enabled=False)
    for name, each in _specs().items():
        forms = [request.answer_format for request in example_requests(each, 60)]
        seconds = []
        for regex in {form.quick_regex or form.regex for form in forms}:
            started = time.process_time()
            compiler.compile_regex(regex)
            seconds.append(time.process_time() - started)
        report(f"CPU seconds to compile the grammar of {name}", f"{max(seconds):.2f}", "0.5")
