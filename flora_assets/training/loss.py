"""Cross-entropy on the answer's tokens alone."""

from pathlib import Path
from typing import Any

import torch

from flora_assets.inference.hf_model import Reader
from flora_assets.training.samples import TrainingExample

_IGNORED = -100


def taught(reader: Reader, folder: Path, sample: TrainingExample) -> dict[str, Any]:
    """A batch of one. Only the answer's logits are computed, since the prompt's would not fit."""
    tokenizer, inputs = reader.processor.tokenizer, dict(reader.encode(*sample.request(folder))[1])
    words = tokenizer.encode(sample.answer, add_special_tokens=False)
    given = torch.tensor([words])
    tails = {
        "input_ids": given,
        "attention_mask": torch.ones_like(given),
        "mm_token_type_ids": torch.zeros_like(given),
    }
    inputs |= {key: torch.cat([inputs[key], tails[key]], dim=1) for key in tails if key in inputs}
    # transformers expects a first label that nothing predicts.
    labels = torch.tensor([[_IGNORED, *words, tokenizer.eos_token_id]])
    return inputs | {"labels": labels, "logits_to_keep": len(words) + 1, "use_cache": False}


def answer_loss(outputs: Any, labels: torch.Tensor, num_items_in_batch: Any = 1) -> torch.Tensor:
    """This sample's part of the batch's sum over the batch's answer tokens."""
    logits = outputs.logits[0].float()
    total = torch.nn.functional.cross_entropy(
        logits, labels[0, 1:].to(logits.device), reduction="sum"
    )
    return torch.div(total, num_items_in_batch)
