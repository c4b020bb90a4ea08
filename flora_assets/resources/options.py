"""What one run may be told, beyond the settings that its dataset remembers."""

import dagster as dg


class RunOptions(dg.ConfigurableResource[None]):
    """Choices for one run."""

    retry_failed: bool = False
    """Ask again where every attempt so far gave a bad answer."""
    rubrics: list[str] | None = None
    """Only the rubrics of these names; by default, all of the dataset's."""
