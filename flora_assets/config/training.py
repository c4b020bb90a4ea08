"""The settings of training. The paper states few of them, so most defaults are ours."""

from pydantic import Field

from flora_assets.config.section import Section


class Schedule(Section):
    epochs: float = Field(1, gt=0, le=1000)
    """Passes over the samples."""
    steps: int | None = Field(None, ge=1)
    """Updates, in place of `epochs`."""
    batch: int = Field(8, ge=1, le=4096)
    """Samples an update, on each GPU."""
    learning_rate: float | None = Field(None, gt=0, le=1)
    """By default, for SFT 1e-4 with LoRA and 1e-5 without, and for GRPO a tenth of that."""
    checkpoints: int = Field(4, ge=1, le=100)
    """How many to save, evenly spaced, and choose from."""
    validation_samples: int = Field(500, ge=1)
    """The most to score each checkpoint on."""
    bfloat16: bool | None = None
    """Compute in 16 bits. By default, on a GPU."""
    seed: int = 0
    """For the order of samples, and for sampling."""


class Sft(Schedule):
    lora_rank: int = Field(32, ge=1, le=512)
    """The segmenter's. Alpha is twice that."""
    vision_rate: float = Field(0.2, gt=0, le=1)
    """The learning rate of the rewarder's vision encoder, as a share of the rest's."""


class Grpo(Schedule):
    group: int = Field(8, ge=2, le=256)
    """Answers drawn for each sample."""
    temperature: float = Field(1, gt=0, le=2)
    """For drawing them."""
    kl: float = Field(0.02, gt=0)
    """The weight of the divergence from the SFT policy."""
