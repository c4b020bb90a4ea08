"""Scoring saved weights on the validation samples."""

import random
from collections.abc import Sequence
from typing import Any

import torch

from flora_assets.config.schema import Model
from flora_assets.errors import ServerError
from flora_assets.inference.hf_model import Reader, load_hf_model
from flora_assets.training.checkpoint_selection import Scores, summarise
from flora_assets.training.loss import answer_loss, taught
from flora_assets.training.rewards import Attempt, Reward
from flora_assets.training.samples import TrainingExample, TrainingSet
from flora_assets.training.trainers import as_answer


def some_of(samples: Sequence[TrainingExample], most: int) -> list[TrainingExample]:
    return random.Random(0).sample(samples, min(most, len(samples)))


@torch.inference_mode()
def validate(
    model: Model, step: int, reader: Reader, data: TrainingSet, reward: Reward | None, most: int
) -> Scores:
    """Answers are greedy and free of any grammar, as the rewards are for the model's own format."""
    hf_model, samples = load_hf_model(model), some_of(data.validation, most)
    losses, attempts = [], list[Attempt]()
    for sample in samples:
        inputs = taught(reader, data.folder, sample)
        labels = inputs.pop("labels")
        loss = answer_loss(hf_model(**_placed(inputs, hf_model)), labels)
        losses.append((float(loss), labels.shape[1] - 1))
        if reward:
            tokenizer, (_, asked) = (
                reader.processor.tokenizer,
                reader.encode(*sample.request(data.folder)),
            )
            ids = hf_model.generate(
                **_placed(asked, hf_model),
                do_sample=False,
                max_new_tokens=sample.max_tokens,
                eos_token_id=tokenizer.eos_token_id,
            )[0, asked["input_ids"].shape[1] :]
            attempts.append((sample, as_answer(tokenizer, ids.tolist())))
    scores = summarise(step, samples, losses, reward(attempts) if reward else None)
    if not scores.groups:
        raise ServerError("The judge graded none of the validation captions: try another --judge.")
    return scores


def _placed(inputs: Any, hf_model: Any) -> dict[str, Any]:
    return {k: v.to(hf_model.device) if torch.is_tensor(v) else v for k, v in inputs.items()}
