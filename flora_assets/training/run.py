"""One training run: resume or start, train, validate each checkpoint, and publish the best."""

import gc
import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from flora_assets.catalog.opening import create_lake
from flora_assets.config.schema import Model, Settings, Spending
from flora_assets.core.progress import Progress
from flora_assets.errors import UsageError, require_extra
from flora_assets.inference.context import RunContext
from flora_assets.inference.profile import load_profile
from flora_assets.inference.registry import takes_video
from flora_assets.training.checkpoint_selection import CheckpointScores, choose
from flora_assets.training.folder import MODEL_CARD, ModelCard, publish
from flora_assets.training.rewards import reward_for
from flora_assets.training.samples import TrainingSet

StepCallback = Callable[[int, int, dict[str, float]], None]
"""Called with the step, the total number of steps, and the step's metrics."""

_LAST_CHECKPOINT_FILE = "trainer_state.json"


@dataclass(frozen=True)
class TrainConfig:
    """The method (`sft` or `grpo`), training set and output folder of a run."""

    method: str
    data: Path
    out: Path
    model: str | None = None
    """The model to start from. By default, the one that the training set was planned for."""


def train(
    config: TrainConfig, settings: Settings, report: StepCallback, lake: str = "flora-lake"
) -> ModelCard | None:
    """Train a model and return its card. Only accelerate's main process returns one."""
    data, work_dir = TrainingSet.read(config.data), config.out / "checkpoints"
    model, judge = _starting_model(config, data), _judge(settings)
    metered = None
    if judge and data.card.role == "captioner" and settings.spending != Spending():
        metered = create_lake(lake), RunContext.of(settings, Progress())
        metered[1].budget.require_prices(judge, load_profile(metered[0], judge))
    options = settings.sft if config.method == "sft" else settings.grpo
    reward = reward_for(data.card, judge, metered)
    if config.method == "grpo" and reward is None:
        raise UsageError(
            "The rewarder has no GRPO: use `flora train sft`."
            if data.card.role == "rewarder"
            else "The captioner's reward needs a judge: pass --judge-server URL and --judge NAME."
        )
    card = ModelCard(
        role=data.card.role,
        method=config.method,
        started_from=model.name,
        data=data.card.model_dump(exclude={"specs"}),
        settings=options.model_dump(),
        judge=judge.name if judge and data.card.role == "captioner" else None,
    )
    if finished := _claim(config.out, work_dir / "run.json", card):
        return finished

    require_extra("train", "torch", "transformers", "peft", "trl")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # TRL reports each trainer's use.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # The local backend sets this too.
    from transformers import set_seed

    from flora_assets.inference.hf_model import (  # These import slowly.
        load_input_encoder,
        original_folder,
    )
    from flora_assets.training import trainers, validation

    encoder = load_input_encoder(model, as_video=takes_video(model))
    set_seed(options.seed)  # A new adapter's weights are random.
    hf_model = trainers.trainable_hf_model(
        model, data.card.role, config.method, settings.sft.lora_rank
    )
    if reward and config.method == "grpo":
        trainer = trainers.grpo_trainer(hf_model, encoder, data, settings.grpo, work_dir, reward)
    else:
        trainer = trainers.sft_trainer(hf_model, encoder, data, settings.sft, work_dir)
    saved = _checkpoints(work_dir)
    if max(saved, default=0) < trainer.args.max_steps:
        trainers.with_reporting(trainer, report).train(str(saved[max(saved)]) if saved else None)
    trainer.accelerator.wait_for_everyone()
    if not trainer.is_world_process_zero():
        return None
    del trainer, hf_model
    gc.collect()

    def score(step: int, name: str) -> CheckpointScores:
        if not (cached := work_dir / f"scores-{step}.json").exists():
            weights = model.model_copy(update={"name": name})
            scores = validation.validate(
                weights, step, encoder, data, reward, options.validation_samples
            )
            cached.write_text(scores.model_dump_json())
        return CheckpointScores.model_validate_json(cached.read_text())

    saved = _checkpoints(work_dir)
    scores = [score(0, model.name), *(score(step, str(path)) for step, path in saved.items())]
    best = choose(data.card.role, scores[0], scores[1:]).step
    card = card.model_copy(update={"scores": scores, "chosen_step": best})
    if best:
        card = publish(saved[best], original_folder(model), config.out, data.card, card)
        shutil.rmtree(work_dir)
    return card


def _starting_model(config: TrainConfig, data: TrainingSet) -> Model:
    planned, name = data.card.model, config.model or data.card.model.name
    overrides = {"name": name, "revision": "", "base": None} if config.model else {}
    if os.access(name, os.F_OK):  # An adapter names its base, and may be loaded from anywhere.
        overrides["name"] = str(Path(name).resolve())
    if config.method == "grpo" and not os.access(Path(name, MODEL_CARD), os.F_OK):
        raise UsageError("GRPO starts from a folder that `flora train sft` wrote: pass --model.")
    return planned.model_copy(update=overrides)


def _judge(settings: Settings) -> Model | None:
    judge = settings.models.judge
    if judge.url and not judge.name:
        raise UsageError("The judge needs a name: pass --judge NAME.")
    return judge if judge.name else None


def _claim(out: Path, marker: Path, card: ModelCard) -> ModelCard | None:
    """Check that `out` is new or belongs to this run. Return its card if the run has finished."""
    for path in (out / MODEL_CARD, marker) if _checkpoints(marker.parent) else (out / MODEL_CARD,):
        if path.exists():
            earlier = ModelCard.model_validate_json(path.read_bytes())
            as_started = earlier.model_copy(
                update={"scores": [], "chosen_step": 0, "model_id": None}
            )
            if as_started != card:
                raise UsageError(
                    f"{out} holds a run on other data or settings: choose another --out."
                )
            return earlier if earlier.model_id else None
    if out.exists() and {path.name for path in out.iterdir()} - {marker.parent.name}:
        raise UsageError(f"{out} is not empty: choose another --out.")
    marker.parent.mkdir(parents=True, exist_ok=True)
    draft = marker.with_suffix(f".{os.getpid()}")  # accelerate's other processes may be reading.
    draft.write_text(card.model_dump_json(), "utf-8")
    draft.replace(marker)
    return None


def _checkpoints(work_dir: Path) -> dict[int, Path]:
    """Return the completely written checkpoints, by step."""
    found = (path.parent for path in work_dir.glob(f"checkpoint-*/{_LAST_CHECKPOINT_FILE}"))
    return dict(sorted((int(path.name.partition("-")[2]), path) for path in found))
