"""Scoring saved weights on the validation samples."""

import random
from collections.abc import Sequence
from typing import Any

import torch

from flora_assets.config.schema import Model
from flora_assets.errors import ServerError
from flora_assets.inference.hf_model import InputEncoder, load_hf_model
from flora_assets.training.checkpoint_selection import CheckpointScores, summarize
from flora_assets.training.loss import answer_loss, training_inputs
from flora_assets.training.rewards import RewardFunction, Rollout
from flora_assets.training.samples import TrainingExample, TrainingSet
from flora_assets.training.trainers import as_answer


def subsample(samples: Sequence[TrainingExample], limit: int) -> list[TrainingExample]:
    """Return a reproducible random subset of at most `limit` samples."""
    return random.Random(0).sample(samples, min(limit, len(samples)))


@torch.inference_mode()
def validate(
    model: Model,
    step: int,
    encoder: InputEncoder,
    data: TrainingSet,
    reward: RewardFunction | None,
    limit: int,
) -> CheckpointScores:
    """Score a model on the validation split.

    Decoding is greedy and unconstrained, because the rewards also measure whether the model keeps
    to the format by itself.
    """
    hf_model, samples = load_hf_model(model), subsample(data.validation, limit)
    losses, rollouts = [], list[Rollout]()
    for sample in samples:
        inputs = training_inputs(encoder, data.folder, sample)
        labels = inputs.pop("labels")
        loss = answer_loss(hf_model(**_to_device(inputs, hf_model)), labels)
        losses.append((float(loss), labels.shape[1] - 1))
        if reward:
            tokenizer = encoder.processor.tokenizer
            _, prompt_inputs = encoder.encode(*sample.request(data.folder))
            ids = hf_model.generate(
                **_to_device(prompt_inputs, hf_model),
                do_sample=False,
                max_new_tokens=sample.max_tokens,
                eos_token_id=tokenizer.eos_token_id,
            )[0, prompt_inputs["input_ids"].shape[1] :]
            rollouts.append((sample, as_answer(tokenizer, ids.tolist())))
    scores = summarize(step, samples, losses, reward(rollouts) if reward else None)
    if not scores.groups:
        raise ServerError("The judge graded none of the validation captions: try another --judge.")
    return scores


def _to_device(inputs: Any, hf_model: Any) -> dict[str, Any]:
    return {k: v.to(hf_model.device) if torch.is_tensor(v) else v for k, v in inputs.items()}
