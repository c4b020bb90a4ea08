"""One training run: resume or start, train, validate each checkpoint, and publish the best."""

import gc
import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from flora_assets.config.schema import Model, Settings
from flora_assets.errors import UsageError, require_extra
from flora_assets.training.checkpoint_selection import Scores, choose
from flora_assets.training.folder import RECORD, ModelCard, publish
from flora_assets.training.rewards import reward_for
from flora_assets.training.samples import TrainingSet

StepCallback = Callable[[int, int, dict[str, float]], None]
"""Takes the step, the number of steps, and the step's figures."""

_LAST_WRITTEN = "trainer_state.json"


@dataclass(frozen=True)
class TrainConfig:
    method: str
    data: Path
    out: Path
    model: str | None = None
    """By default, the one that the data was planned for."""


def train(config: TrainConfig, settings: Settings, report: StepCallback) -> ModelCard | None:
    """None in all but the first of accelerate's processes."""
    data, work = TrainingSet.read(config.data), config.out / "checkpoints"
    model, judge = _start(config, data), _judge(settings)
    options, reward = (
        settings.sft if config.method == "sft" else settings.grpo,
        reward_for(data.card, judge),
    )
    if config.method == "grpo" and reward is None:
        raise UsageError(
            "The rewarder has no GRPO: use `flora train sft`."
            if data.card.role == "rewarder"
            else "The captioner's reward needs a judge: pass --judge-server URL and --judge NAME."
        )
    record = ModelCard(
        role=data.card.role,
        method=config.method,
        started_from=model.name,
        data=data.card.model_dump(exclude={"specs"}),
        settings=options.model_dump(),
        judge=judge.name if judge and data.card.role == "captioner" else None,
    )
    if finished := _claim(config.out, work / "run.json", record):
        return finished

    require_extra("train", "torch", "transformers", "peft", "trl")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # TRL reports each trainer's use.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # as for the local back end
    from transformers import set_seed

    from flora_assets.inference.hf_model import load_reader, original_folder  # These take seconds.
    from flora_assets.training import freezing, trainers, validation

    reader = load_reader(model, as_video=model.takes_video)
    set_seed(options.seed)  # A new adapter's weights are random.
    hf_model = freezing.trainable_hf_model(
        model, data.card.role, config.method, settings.sft.lora_rank
    )
    if reward and config.method == "grpo":
        trainer = trainers.grpo_trainer(hf_model, reader, data, settings.grpo, work, reward)
    else:
        trainer = trainers.sft_trainer(hf_model, reader, data, settings.sft, work)
    saved = _checkpoints(work)
    if max(saved, default=0) < trainer.args.max_steps:
        trainers.reporting(trainer, report).train(str(saved[max(saved)]) if saved else None)
    trainer.accelerator.wait_for_everyone()
    if not trainer.is_world_process_zero():
        return None
    del trainer, hf_model
    gc.collect()

    def score(step: int, name: str) -> Scores:
        if not (kept := work / f"scores-{step}.json").exists():
            weights = model.model_copy(update={"name": name})
            scores = validation.validate(
                weights, step, reader, data, reward, options.validation_samples
            )
            kept.write_text(scores.model_dump_json())
        return Scores.model_validate_json(kept.read_text())

    saved = _checkpoints(work)
    scores = [score(0, model.name), *(score(step, str(path)) for step, path in saved.items())]
    best = choose(data.card.role, scores[0], scores[1:]).step
    record = record.model_copy(update={"scores": scores, "chosen_step": best})
    if best:
        record = publish(saved[best], original_folder(model), config.out, data.card, record)
        shutil.rmtree(work)
    return record


def _start(config: TrainConfig, data: TrainingSet) -> Model:
    planned, name = data.card.model, config.model or data.card.model.name
    own = {"name": name, "revision": "", "base": None} if config.model else {}
    if os.access(name, os.F_OK):  # An adapter names its base, and may be loaded from anywhere.
        own["name"] = str(Path(name).resolve())
    if config.method == "grpo" and not os.access(Path(name, RECORD), os.F_OK):
        raise UsageError("GRPO starts from a folder that `flora train sft` wrote: pass --model.")
    return planned.model_copy(update=own)


def _judge(settings: Settings) -> Model | None:
    judge = settings.models.judge
    if judge.url and not judge.name:
        raise UsageError("The judge needs a name: pass --judge NAME.")
    return judge if judge.name else None


def _claim(out: Path, mark: Path, record: ModelCard) -> ModelCard | None:
    """`out` must be new, or this very run's. Returns its record if it has finished."""
    for path in (out / RECORD, mark) if _checkpoints(mark.parent) else (out / RECORD,):
        if path.exists():
            earlier = ModelCard.model_validate_json(path.read_bytes())
            if (
                earlier.model_copy(update={"scores": [], "chosen_step": 0, "model_id": None})
                != record
            ):
                raise UsageError(
                    f"{out} holds a run on other data or settings: choose another --out."
                )
            return earlier if earlier.model_id else None
    if out.exists() and {path.name for path in out.iterdir()} - {mark.parent.name}:
        raise UsageError(f"{out} is not empty: choose another --out.")
    mark.parent.mkdir(parents=True, exist_ok=True)
    draft = mark.with_suffix(f".{os.getpid()}")  # accelerate's other processes may be reading.
    draft.write_text(record.model_dump_json(), "utf-8")
    draft.replace(mark)
    return None


def _checkpoints(work: Path) -> dict[int, Path]:
    """The whole ones, by step."""
    found = (path.parent for path in work.glob(f"checkpoint-*/{_LAST_WRITTEN}"))
    return dict(sorted((int(path.name.partition("-")[2]), path) for path in found))
