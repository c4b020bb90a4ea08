"""The settings of training. The paper states few of them, so most defaults are ours."""

from pydantic import Field

from flora_assets.config.section import Section


class Schedule(Section):
    """The settings that SFT and GRPO share."""

    epochs: float = Field(1, gt=0, le=1000)
    """The number of passes over the samples."""
    steps: int | None = Field(None, ge=1)
    """The number of updates. If set, it replaces `epochs`."""
    batch: int = Field(8, ge=1, le=4096)
    """The number of samples per update, on each GPU."""
    learning_rate: float | None = Field(None, gt=0, le=1)
    """By default, for SFT 1e-4 with LoRA and 1e-5 without, and for GRPO a tenth of that."""
    checkpoints: int = Field(4, ge=1, le=100)
    """The number of evenly spaced checkpoints to save and choose from."""
    validation_samples: int = Field(500, ge=1)
    """The maximum number of samples to score each checkpoint on."""
    bfloat16: bool | None = None
    """Compute in 16 bits. By default, only on a GPU."""
    seed: int = 0
    """The random seed for the order of samples, and for sampling answers."""


class Sft(Schedule):
    """The settings of supervised fine-tuning."""

    lora_rank: int = Field(32, ge=1, le=512)
    """The rank of the segmenter's LoRA adapter. Alpha is twice the rank."""
    vision_rate: float = Field(0.2, gt=0, le=1)
    """The learning rate of the rewarder's vision encoder, as a share of `learning_rate`."""


class Grpo(Schedule):
    """The settings of reinforcement learning with GRPO."""

    group: int = Field(8, ge=2, le=256)
    """The number of answers generated for each sample."""
    temperature: float = Field(1, gt=0, le=2)
    """The sampling temperature for those answers."""
    kl: float = Field(0.02, gt=0)
    """The weight of the divergence from the SFT policy."""
