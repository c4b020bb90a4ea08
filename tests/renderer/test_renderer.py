"""Against the official vLLM, which renders prompts without a GPU: `make test-vllm`."""

import io
import json
import os
import re
import subprocess
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

from flora_assets.config.schema import Model
from flora_assets.inference.answer_format import AnswerFormat
from flora_assets.inference.hf_model import load_hf_model, load_input_encoder
from flora_assets.inference.providers.base import provider_for
from flora_assets.inference.request import Request
from flora_assets.inference.vllm import serve_arguments
from flora_assets.labels.catalog import example_requests, label_specs
from flora_assets.labels.settings import load_settings
from flora_assets.video.canvas import Canvas
from flora_assets.video.frame_plan import FramePlan
from tests.support.builders import RUBRIC
from tests.support.processes import ROOT, TOOLS, free_port, is_listening, running, wait_until
from tests.support.small_qwen import write_small_qwen

BIN, HERE = TOOLS / "vllm" / "bin", Path(__file__).parent
ENVIRONMENT = os.environ | {
    "VLLM_TARGET_DEVICE": "cpu",
    "CUDA_VISIBLE_DEVICES": "",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
}
ANSWERS = {
    "segments": ('{"segments":[{"s":41,"e":60,"lo":false,"ro":true}]}', '{"segments":[{"s":1}]}'),
    "captions": ("Pour 0.5 l of tea.", "Pour.\nThen stir."),
    "outcome": ("Score: 4", "Score: 6"),
    "dense": (
        f"Worst: 2\nQuality:\n{'3' * 31}2\nRationales:\n32-32 It slips.",
        f"Worst: 3\nQuality:\n{'3' * 31}2\nRationales:",
    ),
    "rubric": ("ANSWER: [0.2, 0.15, 0]", "ANSWER: [0.2, 0.25, 0]"),
}


def script(name, *arguments, given=None):
    command = [BIN / "python", "-P", HERE / f"{name}.py", *arguments]
    return subprocess.check_output(command, input=json.dumps(given), env=ENVIRONMENT, text=True)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    script("stand_in", folder := tmp_path_factory.mktemp("stand-in"))
    return Model(name=str(folder))


@contextmanager
def rendering(arguments, port, log):
    with running([BIN / "vllm", "launch", "render", *arguments], log, env=ENVIRONMENT) as process:
        wait_until(lambda: is_listening(port) or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        yield f"http://127.0.0.1:{port}"


@pytest.fixture(scope="module")
def renderer(model):
    port = free_port()
    with rendering(serve_arguments(model, port), port, Path(model.name, "log")) as url:
        yield url


def planned(seconds):
    Path("rubric.toml").write_text(RUBRIC)
    flags = {"preset": "qwen", "rubrics": ["rubric.toml"], "rubric": {"samples": 9}}
    specs = label_specs(load_settings(flags=flags))
    return {spec.label: example_requests(spec, seconds) for spec in specs.values()}


def blank_frames(request):
    def blank(canvas):
        Image.new("RGB", (canvas.width, canvas.height)).save(jpeg := io.BytesIO(), "JPEG")
        return jpeg.getvalue()

    return [[blank(clip.canvas)] * len(clip.times) for clip in request.frame_plans]


def body_of(model, request):
    return provider_for(model).encode(request, blank_frames(request))


def post(url, body):
    request = urllib.request.Request(url, json.dumps(body).encode())
    request.add_header("Content-Type", "application/json")
    with urllib.request.urlopen(request) as response:
        return json.load(response)


@pytest.mark.parametrize("seconds", [5, 31])
@pytest.mark.parametrize("label", ANSWERS)
def test_every_frame_is_shown_at_its_time_in_the_tokens_estimated(model, renderer, label, seconds):
    for request in planned(seconds)[label][-2:]:
        rendered = post(f"{renderer}/v1/chat/completions/render", body_of(model, request))
        tokens = rendered["token_ids"]
        prompt = post(f"{renderer}/detokenize", {"model": model.name, "tokens": tokens})["prompt"]
        labels = [float(time) for time in re.findall(r"<([\d.]+) seconds>", prompt)]
        # A caption's blocks share one rate, and state their intervals in words.
        times = [
            np.arange(len(clip.times)) / 8 if label == "captions" else np.array(clip.shown) / 1e6
            for clip in request.frame_plans
        ]
        assert labels == pytest.approx(np.concatenate(times).reshape(-1, 2).mean(1), abs=0.051)
        assert prompt.endswith("<think>\n") == (label == "rubric")
        print(f"{label}: {request.prompt_tokens(model) / len(tokens) - 1:+.1%} of {len(tokens)}")
        assert request.prompt_tokens(model) == pytest.approx(len(tokens), rel=0.05)


@pytest.mark.parametrize("label", ANSWERS)
def test_training_reads_the_tokens_that_vllm_renders(model, renderer, label):
    request, reader = planned(5)[label][-1], load_input_encoder(model, as_video=True)
    theirs = post(f"{renderer}/v1/chat/completions/render", body_of(model, request))["token_ids"]
    ours = reader.encode(request, blank_frames(request))[1]["input_ids"][0].tolist()
    video, image = reader.processor.video_token_id, reader.processor.image_token_id
    assert ours == [image if token == video else token for token in theirs]


def test_pairs_of_frames_give_the_logits_of_a_video(tmp_path):
    frames = np.random.default_rng(0).integers(0, 255, (4, 64, 96, 3), np.uint8)
    for number, frame in enumerate(frames):
        Image.fromarray(frame).save(f"{number}.png")
    model, times = Model(name=str(write_small_qwen(tmp_path / "qwen"))), (0, 1, 2, 3)
    request = Request(
        (FramePlan(Canvas(96, 64, ()), times, times), "Well?"), 4, 8, AnswerFormat("")
    )
    pictures = [Path(f"{number}.png").read_bytes() for number in times]
    _, inputs = load_input_encoder(model, as_video=True).encode(request, [pictures])
    theirs = json.loads(script("video_logits", model.name).splitlines()[-1])
    assert load_hf_model(model)(**inputs).logits[0, -1].tolist() == pytest.approx(theirs, abs=1e-4)


def test_the_grammars_take_valid_answers_only_in_both_engines(model):
    requests = planned(31)
    cases = [
        (body_of(model, requests[label][0])["structured_outputs"], texts)
        for label, texts in ANSWERS.items()
    ]
    verdicts = json.loads(script("grammars", model.name, given=cases).splitlines()[-1])
    assert verdicts == [[[True, True], [False, False]]] * len(ANSWERS)


def test_the_shipped_flags_parse():
    manifest = (ROOT / "k8s/overlays/gb300-servers/server/vllm.yaml").read_text()
    deployment = next(yaml.safe_load_all(manifest.replace("$(GPUS)", "2")))
    adapter = load_settings(flags={"preset": "nvidia-flora"}).model("segmenter")
    lists = [
        deployment["spec"]["template"]["spec"]["containers"][0]["args"],
        serve_arguments(Model(name="qwen", revision="v2", gpus=4), 8000),
        serve_arguments(adapter, 8000),
    ]
    assert json.loads(script("flags", given=lists).splitlines()[-1]) == [
        ["$(MODEL)", 2, []],
        ["qwen", 4, []],
        ["Qwen/Qwen3.5-9B", 1, ["nvidia/Flora-TempSeg"]],
    ]


def test_the_doctor_passes_our_flags(flora, model, renderer):
    said = flora("doctor", "--server", f"{renderer}/v1", "--model", model.name).out
    assert "ok      frames: the model gets 64 of 64 frames, from 0.1 to 15.6 s" in said
    assert "ok      context" in said


def test_the_doctor_catches_default_flags(flora, model, tmp_path):
    port = free_port()
    arguments = [model.name, "--host=127.0.0.1", f"--port={port}"]
    with rendering(arguments, port, tmp_path / "log") as url:
        said = flora("doctor", "--server", f"{url}/v1", "--model", model.name, status=1).out
    assert "failed  frames: Start vLLM with --trust-request-mm-kwargs." in said
