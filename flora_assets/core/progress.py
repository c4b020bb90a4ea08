"""How running work reports on itself."""


class Progress:
    """Receives reports and ignores them. Subclass it to show or record them."""

    def begin(self, step: str, episodes: int) -> None:
        """A step starts on this many episodes."""

    def episode_done(self) -> None:
        """The step that this thread began has finished an episode."""

    def call_done(self) -> None:
        """A model has answered a request of the step that this thread began."""

    def training_step(self, method: str, step: int, steps: int, metrics: dict[str, float]) -> None:
        """A training run has made one more update."""

    def info(self, message: str) -> None:
        """Something that is worth knowing."""

    def warn(self, message: str) -> None:
        """Something is wrong, but the work goes on."""

    def close(self) -> None:
        """The work has ended, with or without an error. More may begin later."""
