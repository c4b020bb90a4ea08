"""A training set on disk: two lists of samples, their frames, and what they were made with."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ValidationError

from flora_assets.config.schema import Model, RoleName
from flora_assets.errors import UsageError
from flora_assets.inference.answer_format import AnswerFormat
from flora_assets.inference.request import Request
from flora_assets.labels.spec import LabelSpec
from flora_assets.labels.stitching import Window
from flora_assets.video.canvas import Canvas
from flora_assets.video.frame_plan import FramePlan, Jpegs

SPLITS, CARD = ("train", "validation"), "data.json"


class FrameBlock(BaseModel):
    """A block of frames in a prompt: their files, and the times that the model is shown."""

    files: list[str]
    shown_us: tuple[int, ...]


class TrainingExample(BaseModel):
    """One prompt with its correct answer."""

    episode_id: str
    dataset: str
    embodiment: str | None
    label: str
    start_s: float
    end_s: float
    answer: str
    prompt: list[str | FrameBlock]
    fps: float | None
    max_tokens: int
    window: Window | None = None

    def request(self, folder: Path) -> tuple[Request, Jpegs]:
        """Rebuild the request, and read its frames from the training set's folder."""
        blocks = [part for part in self.prompt if isinstance(part, FrameBlock)]
        parts = tuple(
            part
            if isinstance(part, str)
            else FramePlan(Canvas(0, 0, ()), part.shown_us, part.shown_us)
            for part in self.prompt
        )
        jpegs = [[(folder / file).read_bytes() for file in block.files] for block in blocks]
        return Request(parts, self.fps, self.max_tokens, AnswerFormat("")), jpegs


class DatasetCard(BaseModel):
    """What a training set contains, and what it was made from."""

    data_id: str
    role: RoleName
    references: list[str]
    specs: list[LabelSpec]
    episodes: dict[str, int]
    samples: dict[str, dict[str, int]]
    """The number of samples, by split and then by label."""
    left_out: dict[str, int]
    """The number of items left out, by reason."""

    @property
    def model(self) -> Model:
        """The model that the prompts were planned for."""
        return self.specs[0].model


@dataclass(frozen=True)
class TrainingSet:
    """A training set's card and its two splits."""

    folder: Path
    card: DatasetCard
    train: list[TrainingExample]
    validation: list[TrainingExample]

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Read a folder that `flora train data` wrote."""
        if not (folder / CARD).is_file():
            raise UsageError(f"{folder} is no training set: make one with `flora train data`.")
        try:
            card = DatasetCard.model_validate_json((folder / CARD).read_bytes())
        except ValidationError:
            raise UsageError(f"{folder / CARD} is damaged: make the set again.") from None
        return cls(folder, card, *(_read_split(folder / f"{split}.jsonl") for split in SPLITS))


def _read_split(path: Path) -> list[TrainingExample]:
    samples = []
    for number, line in enumerate(path.read_text("utf-8-sig").split("\n"), start=1):
        try:
            samples += [TrainingExample.model_validate_json(line)] if line.strip() else []
        except ValidationError as error:
            problem = error.errors()[0]
            where = f"{path}, line {number}: {'.'.join(map(str, problem['loc']))}"
            raise UsageError(f"{where}: {problem['msg']}") from None
    if not samples:
        raise UsageError(f"{path} has no samples. Training needs at least two episodes.")
    return samples


def store_frame(folder: Path, jpeg: bytes) -> str:
    """Save a frame and return its relative path.

    Files are named by content, so overlapping windows share them.
    """
    name = hashlib.sha256(jpeg).hexdigest()[:24]
    path = folder / "frames" / name[:2] / f"{name}.jpg"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(jpeg)
    return path.relative_to(folder).as_posix()
