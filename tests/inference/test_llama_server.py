"""All five labels against the real llama-server, with a tiny random model."""

import json
import re
import urllib.request

import pytest

from flora_assets.inference.providers.llamacpp import gbnf
from tests.support.llama_server import running
from tests.support.painted import write_episode

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("context", [16384, 3700])
def test_only_the_server_and_the_model_are_needed(tmp_path, flora, query, rubric, context):
    write_episode("data", 0, 7)
    with running(tmp_path, context) as url:
        flags = "--server", url, "--model", "tiny-vlm", "--rubric", rubric
        result = flora("label", "data", "--no-postprocess", *flags, status=None)
    assert "tiny-vlm on llama.cpp: frames as images" in result.err
    assert "error parsing grammar" not in (tmp_path / "llama-server.log").read_text()
    assert query("FROM model_calls WHERE status IN ('refused', 'truncated', 'bad_response')") == []
    steps = [step for (step,) in query("SELECT step FROM label_status WHERE status = 'ok'")]
    # With contact sheets no grammar keeps a random model's intervals in order.
    actions = {"segments", "captions"} if context == 16384 else set()
    assert set(steps) >= {"dense", "outcome", "rubric:cup-on-tray", *actions}


def test_a_grammar_allows_only_what_its_regex_does(tmp_path):
    regexes = [r'"(a|b\\)"é{2}\.\d[^\s.]', r"[x-z]{3}(-[0-9]{1,5000})?\n?!", r"\[(0|0\.25)\]"]
    with running(tmp_path) as url:
        for regex in regexes:
            body = {"messages": [{"role": "user", "content": "Hi"}], "grammar": gbnf(regex)}
            request = urllib.request.Request(f"{url}/chat/completions", json.dumps(body).encode())
            with urllib.request.urlopen(request) as response:
                assert re.fullmatch(regex, json.load(response)["choices"][0]["message"]["content"])
