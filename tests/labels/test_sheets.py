import io
import json
import re
from itertools import product
from pathlib import Path

import pytest
from PIL import Image

from flora_assets.inference.request import BadAnswerError
from flora_assets.labels.segment_sheets import parse
from flora_assets.labels.stitching import Window
from tests.support.builders import OPENAI_WITH_SHEETS, answer
from tests.support.painted import read_mark, write_episode
from tests.support.server import error
from tests.support.truth import Truth, f1

OPENAI_FIELDS = {
    *("model", "messages", "max_completion_tokens", "temperature", "seed", "n"),
    *("response_format", "logprobs", "top_logprobs", "reasoning_effort"),
}
TRUTH = Truth(50, [(1, 5), (3, 9.5), (10, 35), (22, 26), (40, 50)])


def thumbnails(call, count):
    """The frame in each cell of the sheets, as a 224x168 picture under a stamp of 24 pixels."""
    frames = []
    for _, (sheet,) in call.blocks:
        width, height = Image.open(io.BytesIO(sheet)).size
        cells = list(product(range(24, height, 192), range(0, width, 228)))
        for top, left in cells[: count - len(frames)]:
            box = left / width, top / height, (left + 224) / width, (top + 168) / height
            frames.append(read_mark(sheet, box).frame)
    return frames


def from_sheets(call):
    if call.kind != "segments":
        return None
    start, end = map(float, re.search(r"from (\S+) s to (\S+) s", call.text).groups())
    frames = list(range(round(start * 10), round(end * 10), 5))
    assert thumbnails(call, len(frames)) == frames
    rows = sorted((max(a, start), min(b, end)) for a, b in TRUTH.actions if a < end and b > start)
    return json.dumps({"segments": [{"start": a, "end": b} for a, b in rows]})


@pytest.mark.parametrize(("sheets", "spans"), [(12, 1), (3, 3)])
def test_contact_sheets_give_back_the_truth(server, flora, query, rubric, sheets, spans):
    settings = OPENAI_WITH_SHEETS.replace("[segments]", f"[segments]\nmax_sheets = {sheets}")
    Path("flora.toml").write_text(settings)
    server.truths[0], server.intercept = TRUTH, from_sheets
    flags = ["--server", server.url, "--model", "any", "--rubric", rubric]
    flora("label", "--no-postprocess", write_episode("data", 0, 50), *flags)
    assert f1([(query("SELECT start_s, end_s FROM segments"), TRUTH.actions)], 0.99) == 1
    assert query("SELECT count(*) FROM model_calls WHERE kind = 'segments'") == [(spans,)]
    assert {field for call in server.calls for field in call.body} == OPENAI_FIELDS
    assert {part["type"] for call in server.calls for part in call.parts} == {"text", "image_url"}
    assert any("the previous action, from 33 s to 35 s" in call.text for call in server.calls)


def test_a_field_that_an_api_rejects_is_left_out(server, flora):
    server.intercept = lambda call: (
        error(400, "Unsupported value: 'temperature'") if "temperature" in call.body else None
    )
    Path("flora.toml").write_text(OPENAI_WITH_SHEETS)
    arguments = ["label", write_episode("data", 0, 1), "--only", "outcome"]
    arguments += ["--server", server.url, "--model", "any"]
    flora(*arguments, "--no-postprocess")
    assert ["temperature" in call.body for call in server.calls] == [True, False]


@pytest.mark.parametrize(
    "row", ['"start":3,"end":2', '"start":1,"end":99', '"start":"1","end":2', '"start":NaN,"end":2']
)
def test_an_interval_that_was_not_shown_is_a_bad_answer(row):
    window = Window(-4_000_000, 10_000_000, 4_000_000, 10_000_000)
    with pytest.raises(BadAnswerError):
        parse(window, 500_000, answer(f'{{"segments":[{{{row}}}]}}'))
