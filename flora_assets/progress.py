"""How running steps report on themselves."""


class Progress:
    """Only counts the calls. The terminal's subclass draws every report."""

    calls = 0

    def begin(self, step: str, episodes: int) -> None: ...

    def episode_done(self) -> None: ...

    def call_done(self) -> None:
        self.calls += 1

    def warn(self, message: str) -> None: ...
