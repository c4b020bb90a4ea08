"""Real training, of a small Qwen3.5 with random weights."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import dagster as dg
import pytest
import torch
from safetensors.torch import load_file

from flora_assets.config.schema import Model
from flora_assets.definitions import defs
from flora_assets.inference.hf_model import load_hf_model, load_input_encoder
from flora_assets.inference.vllm import serve_arguments
from flora_assets.labels.settings import load_settings
from flora_assets.lake.store import Lake
from flora_assets.resources.instance import open_instance
from flora_assets.training.loss import answer_loss, training_inputs
from flora_assets.training.run import TrainConfig, train
from flora_assets.training.samples import TrainingSet
from flora_assets.training.trainers import part_of, sft_trainer
from tests.support.painted import write_episode
from tests.support.small_qwen import write_small_qwen

# Whole answers as single tokens, so that a few steps can learn them.
SPANS = [f'{{"segments":[{{"s":{s},"e":{s + 10},"lo":false,"ro":false}}]}}' for s in (40, 50)]
CAPTIONS = ["Lift it.", "Drop that."]
SETTINGS = """
[models]
name = "qwen"
max_frames = 4
max_pixels = 4096
[segments]
prompt = "prompt.jinja"
max_tokens = 64
[captions]
prompt = "captions.jinja"
max_tokens = 8
[outcome]
prompt = "prompt.jinja"
[sft]
batch = 5
checkpoints = 2
learning_rate = 0.005
[grpo]
group = 12
batch = 1
checkpoints = 1
learning_rate = 0.002
"""


@pytest.fixture
def data(flora):
    write_small_qwen("qwen", [*SPANS, *CAPTIONS])
    Path("flora.toml").write_text(SETTINGS)
    Path("prompt.jinja").write_text("{{ video }}Well?")
    Path("captions.jinja").write_text("{{ target.video }}Well?")
    for number in range(6):
        write_episode("data", number, 1)

    def write(role, out="set", answer=0):
        row = {"start_s": answer / 2, "end_s": answer / 2 + 0.5, "caption": CAPTIONS[answer]}
        rows = (row | {"episode_id": f"data/ep{number}", "score": 4} for number in range(6))
        Path("references.jsonl").write_text("\n".join(map(json.dumps, rows)))
        given = "--references", "references.jsonl", "--source", "data"
        flora("train", "data", "--role", role, "--out", out, *given)
        return TrainingSet.read(Path(out))

    return write


@pytest.fixture
def misleading(data):
    """Beside `set`, one that teaches the other answer two times in three, for GRPO to undo."""

    def write(role):
        data(role)
        data(role, "mixed", answer=1)
        right, wrong = (Path(name, "train.jsonl").read_text() for name in ("set", "mixed"))
        Path("mixed/train.jsonl").write_text(right + 2 * wrong)
        shutil.copytree("set/frames", "mixed/frames", dirs_exist_ok=True)

    return write


@pytest.fixture
def run(flora):
    def train(method, data, out, steps, *more):
        flags = "--data", data, "--out", out, "--steps", steps, "--format", "json"
        return flora("train", method, *flags, *more).json()

    return train


def changes(before, after):
    """The largest change to a weight, by part."""
    old, new = (load_hf_model(Model(name=name)).state_dict() for name in (before, after))
    moved = {name: float((new[name] - old[name]).abs().max()) for name in old}
    parts = {part_of(name) for name, change in moved.items() if change}
    return {part: max(c for name, c in moved.items() if part_of(name) == part) for part in parts}


def test_the_loss_is_summed_over_the_batch_and_divided_by_its_answer_tokens():
    def part(tokens, total):
        odds = torch.tensor(-total / tokens).exp()
        logits = torch.stack([odds, 1 - odds]).log().expand(1, tokens, 2)
        return answer_loss(SimpleNamespace(logits=logits), torch.tensor([[-100] + [0] * tokens]), 5)

    assert float(part(2, 1.0) + part(3, 1.5)) == pytest.approx(0.5)


def test_the_trainers_loss_covers_the_answers_tokens_only(data):
    made, model = data("captioner"), Model(name="qwen")
    del made.train[2:]
    made.train[1].answer = "A longer one."
    hf_model, reader = load_hf_model(model), load_input_encoder(model, as_video=True)
    total = 0
    for sample, length in zip(made.train, (2, 14), strict=True):
        inputs = training_inputs(reader, made.folder, sample)
        ids = torch.cat([inputs["input_ids"][0], inputs.pop("labels")[0, -1:]])
        assert reader.processor.decode(ids[-length:]) == f"{sample.answer}<|im_end|>"
        every = hf_model(**inputs | {"logits_to_keep": 0}).logits[0].log_softmax(-1)
        total -= every.gather(1, ids[1:, None])[-length:].sum().item()
    options = load_settings(flags={"sft": {"steps": 1}}).sft
    result = sft_trainer(hf_model, reader, made, options, Path("out")).train()
    assert result.training_loss == pytest.approx(total / 16, rel=1e-4)


@pytest.mark.slow
def test_the_rewarder_trains_its_vision_slower_resumes_and_labels(data, run, flora, query):
    data("rewarder")
    assert (
        "Cannot load"
        in flora("train", "sft", "--data=set", "--out=step", "--model=no/x", status=1).err
    )
    run("sft", "set", "step", 1, "--learning-rate", 0.001)
    rates = {"language": 0.001, "merger": 0.001, "vision": 0.0002}
    assert changes("qwen", "step") == pytest.approx(rates, rel=0.01), (
        "Adam's first step is its rate"
    )

    def stop_at_the_eighth(step, *_):
        if step == 8:
            raise KeyboardInterrupt

    settings, seen = load_settings(flags={"sft": {"steps": 12}}), []
    course = TrainConfig("sft", Path("set"), Path("model"))
    with pytest.raises(KeyboardInterrupt):
        train(course, settings, stop_at_the_eighth)
    assert (
        "other data or settings" in flora("train", "sft", "--data=set", "--out=model", status=2).err
    )
    resumed = train(course, settings, lambda step, *_: seen.append(step))
    assert seen == [7, 8, 9, 10, 11, 12]
    assert resumed.scores[-1].loss < resumed.scores[0].loss / 4

    flora("label", "--no-postprocess", "data", "--only", "outcome", "--model", "model")
    assert query("SELECT DISTINCT score FROM outcome_rewards") == [(4,)]
    assert run("sft", "set", "unbroken", 12)["model_id"] == resumed.model_id
    with open_instance(Lake("flora-lake")) as instance:
        event = instance.get_latest_materialization_event(dg.AssetKey("trained_models"))
    assert event.asset_materialization.metadata["model_id"].value == resumed.model_id
    shutil.copytree("step", "model", dirs_exist_ok=True)
    Path("flora.toml").write_text('[models.rewarder]\nname = "model"')
    assert f"models.revision changed from {resumed.model_id}" in flora("status").out


@pytest.mark.slow
def test_the_segmenter_trains_a_lora_and_grpo_raises_its_reward(misleading, run):
    misleading("segmenter")
    scores = run("sft", "mixed", "sft", 24)["scores"]
    assert scores[-1]["loss"] < scores[0]["loss"] / 3
    assert set(changes("qwen", "sft")) == {"language"}
    layers = {name.split(".")[6] for name in load_file("sft/adapter_model.safetensors")}
    assert layers == {"linear_attn", "self_attn", "mlp"}
    start, end = run("grpo", "set", "grpo", 6, "--model", "sft")["scores"]
    assert (start["reward"], end["reward"]) == pytest.approx((0, 1))
    served = serve_arguments(
        load_settings(flags={"models": {"name": "grpo"}}).model("segmenter"), 1
    )
    assert served[:2] == [str(Path("qwen").absolute()), "--enable-lora"]


def test_the_captioner_leaves_vision_alone_and_grpo_its_merger_too(misleading, run, flora, server):
    misleading("captioner")
    run("sft", "mixed", "sft", 24)
    assert set(changes("qwen", "sft")) == {"language", "merger"}
    refused = flora("train", "grpo", "--data=set", "--out=grpo", "--model=sft", status=2)
    assert "needs a judge" in refused.err
    judge = "--judge", "judge", "--judge-server", server.url
    capped = (
        "[models.judge]\ninput_price = 1000\noutput_price = 1\n[spending]\nmax_daily_cost = 0.01"
    )
    Path("capped.toml").write_text(capped)
    arguments = "--data=set", "--out=capped", "--model=sft", "--config=capped.toml", *judge
    assert "spending cap of 0.01 a day" in flora("train", "grpo", *arguments, status=1).err
    start, end = run("grpo", "set", "grpo", 6, "--model", "sft", *judge)["scores"]
    assert (start["reward"], end["reward"]) == (0, 1)
    assert set(changes("sft", "grpo")) == {"language"}


def test_jobs_train_and_no_backfill_can(data, flora):
    def materialized(job, op, **config):
        result = defs.resolve_job_def(job).execute_in_process({"ops": {op: {"config": config}}})
        return [event.asset_key.path[0] for event in result.get_asset_materialization_events()]

    data("rewarder")
    flora("label", "--no-postprocess", "data", "--only", "outcome")
    assert dg.AssetKey("trained_models") not in defs.resolve_asset_graph().materializable_asset_keys
    config = {"role": "rewarder", "out": "own", "references": ["references.jsonl"]}
    assert materialized("write_training_set", "training_sets", **config) == ["training_sets"]
    config = {"data": "own", "out": "model"}
    assert materialized("train_model", "trained_models", **config) == ["trained_models"]
    assert Path("own/train.jsonl").read_text() == Path("set/train.jsonl").read_text()
