"""Messages on stderr, which the commands and the progress bars share."""

import re

from rich.console import Console
from rich.text import Text

stderr = Console(highlight=False, markup=False, emoji=False, stderr=True)


def plain(text: str) -> str:
    """Replace the control characters with which a model's text could drive the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\ufffd", text)


def say(message: str, style: str = "") -> None:
    """Print a message to stderr."""
    stderr.print(Text(plain(message), style), soft_wrap=True)
