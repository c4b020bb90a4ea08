"""Reading the messages of an MCAP recording, in any of their usual encodings."""

import json
import struct
from base64 import b64decode
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from types import SimpleNamespace
from typing import Any

from flora_assets.core.storage import open_file
from flora_assets.errors import require_extra, unreadable
from flora_assets.video.clock import SECOND

_DECODER_PACKAGES = {"cdr": "mcap_ros2", "ros1": "mcap_ros1", "protobuf": "mcap_protobuf"}
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


class _Json(SimpleNamespace):
    """As in protobuf, a field that is left out has its default."""

    format = encoding = data = ""
    width = height = step = 0


@dataclass(frozen=True)
class Message:
    """One message, which is decoded only on request."""

    topic: str
    schema: str
    log_time: int
    """In nanoseconds."""
    _data: bytes
    _decoder: Callable[[], Callable[[bytes], Any]]

    @property
    def kind(self) -> str:
        """The last part of its schema's name, such as `CompressedImage`."""
        return self.schema.replace("::", "/").replace(".", "/").rpartition("/")[2]

    def decode(self) -> Any:
        """Return an object with the message's fields as attributes."""
        from zstandard import ZstdDecompressor

        data = self._data
        if data.startswith(_ZSTD_MAGIC):  # rosbag2 can compress each message by itself.
            data = ZstdDecompressor().decompressobj().decompress(data)
        return self._decoder()(data)


@contextmanager
def open_mcap(uri: str) -> Iterator[Any]:
    """Yield a file's reader. Raise an `EpisodeError` if the file is damaged."""
    from mcap.exceptions import McapError
    from mcap.reader import make_reader
    from zstandard import ZstdError

    with open_file(uri) as file:
        try:
            yield make_reader(file, True)
        except (McapError, ZstdError, struct.error, ValueError, RuntimeError) as error:
            raise unreadable(uri, f"not a whole MCAP file ({error!r})") from error


def messages(parts: Sequence[str], topics: Collection[str] | None = None) -> Iterator[Message]:
    """Yield the messages of a recording's files, one file after the other."""
    for uri in parts:
        decoders: dict[int, Callable[[], Callable[[bytes], Any]]] = {}
        with open_mcap(uri) as reader:
            # To sort a file without chunks, the library would hold all of it in memory.
            is_chunked = bool((summary := reader.get_summary()) and summary.chunk_indexes)
            for schema, channel, message in reader.iter_messages(topics, log_time_order=is_chunked):
                if channel.id not in decoders:
                    decoders[channel.id] = _lazy_decoder(uri, schema, channel)
                name = schema.name if schema else ""
                yield Message(
                    channel.topic, name, message.log_time, message.data, decoders[channel.id]
                )


def payload(message: Any) -> bytes:
    """Return a decoded image message's bytes. JSON carries them as base64."""
    return b64decode(message.data) if isinstance(message.data, str) else bytes(message.data)


def stamp(message: Any) -> int:
    """Return when a decoded message says that it was captured, in microseconds, or 0."""
    header = getattr(message, "header", None)
    time = getattr(header, "stamp", None) or getattr(message, "timestamp", None)
    seconds, nanoseconds = (
        next((getattr(time, name) for name in names if hasattr(time, name)), 0)
        for names in (("sec", "secs", "seconds"), ("nanosec", "nsec", "nsecs", "nanos"))
    )
    return int(seconds * SECOND + nanoseconds // 1000)


def _lazy_decoder(uri: str, schema: Any, channel: Any) -> Callable[[], Callable[[bytes], Any]]:
    made: list[Callable[[bytes], Any]] = []

    def checked(data: bytes) -> Any:
        try:
            return made[0](data)
        except Exception as error:  # Each encoding's library raises its own errors.
            raise unreadable(uri, f"a message of {channel.topic} is damaged ({error!r})") from error

    def decoder() -> Callable[[bytes], Any]:
        if not made:
            made.append(_decoder(uri, schema, channel))
        return checked

    return decoder


def _decoder(uri: str, schema: Any, channel: Any) -> Callable[[bytes], Any]:
    encoding, decode = channel.message_encoding, None
    if encoding == "json":
        return lambda data: json.loads(data, object_hook=lambda fields: _Json(**fields))
    if package := _DECODER_PACKAGES.get(encoding):
        require_extra("mcap", package)
        try:
            decode = (
                import_module(f"{package}.decoder").DecoderFactory().decoder_for(encoding, schema)
            )
        except Exception as error:  # Each encoding's library raises its own errors.
            raise unreadable(
                uri, f"the schema of {channel.topic} is damaged ({error!r})"
            ) from error
    if decode is None:
        described = f"{encoding} with a schema in {schema.encoding}"
        raise unreadable(uri, f"{channel.topic} is {described}, which Flora cannot decode")
    return decode  # type: ignore[no-any-return]
