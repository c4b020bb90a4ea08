"""SFT with transformers' trainer, and GRPO with TRL's. accelerate spreads either over GPUs."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from accelerate import PartialState
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import PrinterCallback, Trainer, TrainerCallback, TrainingArguments

from flora_assets.config.schema import Model, RoleName
from flora_assets.config.training import Grpo, Schedule, Sft
from flora_assets.errors import UsageError
from flora_assets.inference import request
from flora_assets.inference.hf_model import InputEncoder, load_hf_model
from flora_assets.training.loss import answer_loss, training_inputs
from flora_assets.training.rewards import RewardFunction
from flora_assets.training.samples import TrainingSet

_TRAINED_PARTS = {
    ("captioner", "sft"): {"language", "merger"},
    ("captioner", "grpo"): {"language"},
    ("rewarder", "sft"): {"language", "merger", "vision"},
}


class _Reporter(TrainerCallback):
    def __init__(self, report: Callable[[int, int, dict[str, float]], None]) -> None:
        self._report = report

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **_: Any) -> None:
        if state.is_world_process_zero and "loss" in logs:
            names = ("reward", "kl") if "reward" in logs else ("loss",)
            self._report(state.global_step, state.max_steps, {n: float(logs[n]) for n in names})


def with_reporting(
    trainer: Trainer, report: Callable[[int, int, dict[str, float]], None]
) -> Trainer:
    """Make the trainer pass each step's metrics to `report` instead of printing them."""
    trainer.remove_callback(PrinterCallback)
    trainer.add_callback(_Reporter(report))
    return trainer


def sft_trainer(
    hf_model: Any, encoder: InputEncoder, data: TrainingSet, options: Sft, out: Path
) -> Trainer:
    """Return the SFT trainer. The vision encoder has a separate learning rate."""
    arguments = TrainingArguments(
        **_arguments(data, options, out, _learning_rate(data, options, 1)),
        per_device_train_batch_size=1,
        gradient_accumulation_steps=options.batch,
    )

    class TwoRateTrainer(Trainer):
        def create_optimizer(self, model: Any = None) -> Any:
            weights = (hf_model if model is None else model).named_parameters()
            trained = [(part_of(name) == "vision", w) for name, w in weights if w.requires_grad]
            groups = [
                {"params": params, "lr": arguments.learning_rate * share}
                for is_vision, share in ((False, 1), (True, options.vision_rate))
                if (params := [weight for kind, weight in trained if kind == is_vision])
            ]
            self.optimizer = torch.optim.AdamW(groups, weight_decay=0, fused=True)
            return self.optimizer

    return TwoRateTrainer(
        hf_model,
        arguments,
        data_collator=lambda batch: training_inputs(encoder, data.folder, batch[0]),
        train_dataset=data.train,
        compute_loss_func=answer_loss,
    )


def grpo_trainer(
    hf_model: Any,
    encoder: InputEncoder,
    data: TrainingSet,
    options: Grpo,
    out: Path,
    reward: RewardFunction,
) -> Trainer:
    """Return the GRPO trainer."""
    from datasets import Dataset
    from trl.trainer.grpo_config import GRPOConfig
    from trl.trainer.grpo_trainer import GRPOTrainer

    tokenizer = encoder.processor.tokenizer
    tokenizer.padding_side = "left"

    def load(rows: dict[str, list[int]]) -> dict[str, list[Any]]:
        chats = [encoder.conversation(*data.train[n].request(data.folder)) for n in rows["number"]]
        return {
            **rows,
            "prompt": [chat[0] for chat in chats],
            "images": [chat[1] for chat in chats],
        }

    def score(completion_ids: list[list[int]], number: list[int], **_: Any) -> list[float | None]:
        answers = (as_answer(tokenizer, ids) for ids in completion_ids)
        return reward([(data.train[n], answer) for n, answer in zip(number, answers, strict=True)])

    arguments = GRPOConfig(
        **_arguments(data, options, out, _learning_rate(data, options, 0.1)),
        per_device_train_batch_size=options.group,
        gradient_accumulation_steps=options.batch,
        num_generations=options.group,
        temperature=options.temperature,
        max_completion_length=max(sample.max_tokens for sample in data.train),
        chat_template_kwargs={"enable_thinking": False},
        scale_rewards="none",
        beta=options.kl,
    )
    samples = Dataset.from_dict({"number": range(len(data.train))}).with_transform(load)
    trainer: Trainer = GRPOTrainer(
        hf_model, score, args=arguments, train_dataset=samples, processing_class=encoder.processor
    )
    return trainer


def as_answer(tokenizer: Any, ids: list[int]) -> request.Sample:
    """Decode generated tokens. The answer is finished if it ends with the end-of-text token."""
    finished = ids[-1] == tokenizer.eos_token_id
    return request.Sample(tokenizer.decode(ids[:-1] if finished else ids), finished)


def _learning_rate(data: TrainingSet, options: Schedule, scale: float) -> float:
    return options.learning_rate or scale * (1e-4 if data.card.role == "segmenter" else 1e-5)


def _arguments(data: TrainingSet, options: Schedule, out: Path, rate: float) -> dict[str, Any]:
    on_gpu = torch.cuda.is_available()
    samples_per_step = options.batch * PartialState(cpu=not on_gpu).num_processes
    steps = options.steps or math.ceil(options.epochs * len(data.train) / samples_per_step)
    return {
        "output_dir": str(out),
        "max_steps": steps,
        "save_steps": math.ceil(steps / options.checkpoints),
        "learning_rate": rate,
        "lr_scheduler_type": "cosine",
        "warmup_steps": steps // 20,
        "seed": options.seed,
        "use_cpu": not on_gpu,
        "bf16": on_gpu if options.bfloat16 is None else options.bfloat16,
        "activation_checkpointing": on_gpu,
        "dataloader_pin_memory": on_gpu,
        "remove_unused_columns": False,
        "logging_steps": 1,
        "disable_tqdm": True,
        "report_to": "none",
    }


def part_of(name: str) -> str:
    """Return the part of the model that a weight belongs to: `vision`, `merger` or `language`."""
    path = set(name.split("."))
    if path & {"merger", "connector", "multi_modal_projector"}:
        return "merger"
    return "vision" if path & {"visual", "vision_model", "vision_tower"} else "language"


def trainable_hf_model(model: Model, role: RoleName, method: str, lora_rank: int) -> Any:
    """Load a model with only the role's weights unfrozen. The segmenter trains a LoRA adapter."""
    if role != "segmenter":
        if model.adapter():
            raise UsageError(f"{model.name} is a LoRA adapter, which only the segmenter trains.")
        # Use float32, because an update is too small to change a 16-bit weight.
        hf_model = load_hf_model(model, dtype=torch.float32, trainable=True)
        for name, weight in hf_model.named_parameters():
            weight.requires_grad_(part_of(name) in _TRAINED_PARTS[role, method])
        return hf_model
    hf_model = load_hf_model(model, trainable=True)
    if isinstance(hf_model, PeftModel):
        return hf_model
    layers = [
        name
        for name, module in hf_model.named_modules()
        if isinstance(module, torch.nn.Linear)
        and part_of(name) == "language"
        and ".layers." in name
    ]
    lora = LoraConfig(r=lora_rank, lora_alpha=2 * lora_rank, target_modules=layers)
    return get_peft_model(hf_model, lora)
