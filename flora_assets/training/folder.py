"""A trained model's folder: its weights, the settings to label with, and its record."""

import hashlib
import json
import shutil
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from flora_assets.config.load import TRAINED_SETTINGS
from flora_assets.config.schema import RoleName
from flora_assets.identity import digest
from flora_assets.labels.catalog import make_label
from flora_assets.training.checkpoint_selection import Scores
from flora_assets.training.samples import DatasetCard

RECORD = "flora-model.json"
_WEIGHTS = ("*.safetensors*", "adapter_config.json", "config.json", "generation_config.json")
_READER = ("*token*", "*processor*", "chat_template*", "vocab.json", "merges.txt")


class ModelCard(BaseModel):
    role: RoleName
    method: str
    started_from: str
    data: dict[str, Any]
    settings: dict[str, Any]
    judge: str | None
    scores: list[Scores] = []
    chosen_step: int = 0
    """0 where no checkpoint beat the start, and so no model was written."""
    model_id: str | None = None


def publish(
    checkpoint: Path, original: Path, out: Path, card: DatasetCard, record: ModelCard
) -> ModelCard:
    """The record comes last, so that a folder which has one is whole."""
    for source, patterns in ((original, _READER), (checkpoint, _WEIGHTS)):
        for path in (path for pattern in patterns for path in source.glob(pattern)):
            shutil.copyfile(path, out / path.name)
    hashes = []
    for path in sorted(out.glob("*.safetensors")):
        with path.open("rb") as file:
            hashes.append(hashlib.file_digest(file, "sha256").hexdigest())
    record = record.model_copy(update={"model_id": digest(hashes, length=16)})
    (out / TRAINED_SETTINGS).write_text(json.dumps(_settings(card, record, out), indent=2))
    (out / RECORD).write_text(record.model_dump_json(indent=2), "utf-8")
    return record


def _settings(card: DatasetCard, record: ModelCard, out: Path) -> dict[str, Any]:
    model = card.model
    frames = model.model_dump(include={"transport", "max_frames", "max_pixels"})
    frames["transport"] = "video" if model.takes_video else "images"
    is_small = model.max_frames and model.max_pixels and not model.takes_video
    settings: dict[str, Any] = {
        "preset": "tiny" if is_small else "qwen",
        "models": {card.role: frames | {"revision": record.model_id}},
    }
    for spec in card.specs:
        (out / f"{spec.label}.jinja").write_text(spec.prompt, "utf-8")
        settings[spec.label] = make_label(spec).options.model_dump(mode="json") | {
            "prompt": f"{spec.label}.jinja"
        }
    if "rubric" in settings:
        settings["rubric"]["thinking"] = False  # The references had no reasoning to teach.
    return settings
