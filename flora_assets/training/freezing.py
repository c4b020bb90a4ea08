"""Which of a model's weights each role trains."""

from typing import Any

import torch
from peft import LoraConfig, PeftModel, get_peft_model

from flora_assets.config.schema import Model, RoleName
from flora_assets.errors import UsageError
from flora_assets.inference.hf_model import load_hf_model

_TRAINED_PARTS = {
    ("captioner", "sft"): {"language", "merger"},
    ("captioner", "grpo"): {"language"},
    ("rewarder", "sft"): {"language", "merger", "vision"},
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
    return get_peft_model(
        hf_model, LoraConfig(r=lora_rank, lora_alpha=2 * lora_rank, target_modules=layers)
    )
