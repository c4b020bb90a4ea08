"""Cross-entropy on the answer's tokens alone."""

from pathlib import Path
from typing import Any

import torch

from flora_assets.inference.hf_model import InputEncoder
from flora_assets.training.samples import TrainingExample

_IGNORED = -100


def training_inputs(encoder: InputEncoder, folder: Path, sample: TrainingExample) -> dict[str, Any]:
    """Return the model inputs and labels for one example, as a batch of one.

    Only the answer's logits are computed, since the prompt's would not fit in memory.
    """
    tokenizer = encoder.processor.tokenizer
    inputs = dict(encoder.encode(*sample.request(folder))[1])
    token_ids = tokenizer.encode(sample.answer, add_special_tokens=False)
    answer_ids = torch.tensor([token_ids])
    suffixes = {
        "input_ids": answer_ids,
        "attention_mask": torch.ones_like(answer_ids),
        "mm_token_type_ids": torch.zeros_like(answer_ids),
    }
    inputs |= {
        key: torch.cat([inputs[key], suffixes[key]], dim=1) for key in suffixes if key in inputs
    }
    # transformers expects a first label that nothing predicts.
    labels = torch.tensor([[_IGNORED, *token_ids, tokenizer.eos_token_id]])
    return inputs | {"labels": labels, "logits_to_keep": len(token_ids) + 1, "use_cache": False}


def answer_loss(outputs: Any, labels: torch.Tensor, num_items_in_batch: Any = 1) -> torch.Tensor:
    """Return this sample's summed loss, divided by the number of answer tokens in the batch."""
    logits = outputs.logits[0].float()
    targets = labels[0, 1:].to(logits.device)
    total = torch.nn.functional.cross_entropy(logits, targets, reduction="sum")
    return torch.div(total, num_items_in_batch)
