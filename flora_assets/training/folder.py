"""A trained model's folder: its weights, the settings to label with, and its model card."""

import hashlib
import json
import shutil
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from flora_assets.config.load import TRAINED_SETTINGS
from flora_assets.config.schema import RoleName
from flora_assets.core.identity import digest
from flora_assets.inference.registry import takes_video
from flora_assets.labels.catalog import make_label
from flora_assets.training.checkpoint_selection import CheckpointScores
from flora_assets.training.samples import DatasetCard

MODEL_CARD = "flora-model.json"
_WEIGHT_FILES = ("*.safetensors*", "adapter_config.json", "config.json", "generation_config.json")
_PROCESSOR_FILES = ("*token*", "*processor*", "chat_template*", "vocab.json", "merges.txt")


class ModelCard(BaseModel):
    """How a model was trained, and how its checkpoints scored."""

    role: RoleName
    method: str
    started_from: str
    data: dict[str, Any]
    settings: dict[str, Any]
    judge: str | None
    scores: list[CheckpointScores] = []
    chosen_step: int = 0
    """The published checkpoint. 0 if none beat the starting model, so no model was written."""
    model_id: str | None = None


def publish(
    checkpoint: Path, original: Path, out: Path, data_card: DatasetCard, card: ModelCard
) -> ModelCard:
    """Copy a checkpoint to `out`, and return its model card.

    The card is written last, so a folder that has one is complete.
    """
    for source, patterns in ((original, _PROCESSOR_FILES), (checkpoint, _WEIGHT_FILES)):
        for path in (path for pattern in patterns for path in source.glob(pattern)):
            shutil.copyfile(path, out / path.name)
    hashes = []
    for path in sorted(out.glob("*.safetensors")):
        with path.open("rb") as file:
            hashes.append(hashlib.file_digest(file, "sha256").hexdigest())
    card = card.model_copy(update={"model_id": digest(hashes, length=16)})
    (out / TRAINED_SETTINGS).write_text(json.dumps(_settings(data_card, card, out), indent=2))
    (out / MODEL_CARD).write_text(card.model_dump_json(indent=2), "utf-8")
    return card


def _settings(data_card: DatasetCard, card: ModelCard, out: Path) -> dict[str, Any]:
    model = data_card.model
    frames = model.model_dump(include={"transport", "max_frames", "max_pixels"})
    frames["transport"] = "video" if takes_video(model) else "images"
    is_small = model.max_frames and model.max_pixels and not takes_video(model)
    settings: dict[str, Any] = {
        "preset": "tiny" if is_small else "qwen",
        "models": {data_card.role: frames | {"revision": card.model_id}},
    }
    for spec in data_card.specs:
        (out / f"{spec.label}.jinja").write_text(spec.prompt, "utf-8")
        options = make_label(spec).options.model_dump(mode="json")
        settings[spec.label] = options | {"prompt": f"{spec.label}.jinja"}
    if "rubric" in settings:
        settings["rubric"]["thinking"] = False  # The references had no reasoning to train on.
    return settings
