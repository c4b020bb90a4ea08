"""Reading the messages of a bag: MCAP in any usual encoding, ROS 2's `.db3`, or ROS 1's `.bag`."""

import json
import struct
from base64 import b64decode
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from importlib import import_module
from itertools import pairwise
from types import SimpleNamespace
from typing import Any

from flora_assets.core.storage import open_file
from flora_assets.errors import EpisodeError, FloraError, require_extra, unreadable
from flora_assets.video.clock import SECOND

SUFFIXES = (".mcap", ".db3", ".bag")
_DECODER_PACKAGES = {"cdr": "mcap_ros2", "ros1": "mcap_ros1", "protobuf": "mcap_protobuf"}
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
# Through Humble, a `.db3` file has no definitions, and this one is not among the standard ones.
_GRIPPER_COMMAND = "float64 position\nfloat64 max_effort", "control_msgs/msg/GripperCommand"
# If a header's timestamp is further than this from the log time, its sender has a separate clock.
_MAX_LATENCY = 5 * SECOND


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
    _decode: Callable[[bytes], Any]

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
        return self._decode(data)


def messages(parts: Sequence[str], topics: Collection[str] | None = None) -> Iterator[Message]:
    """Yield the messages of a recording's files, one file after the other."""
    for uri in parts:
        yield from (_mcap_messages if _is_mcap(uri) else _rosbag_messages)(uri, topics)


def read_metadata(uri: str) -> dict[str, str]:
    """Return the keys and values that a file was saved with. Only MCAP has any."""
    if not _is_mcap(uri):
        return {}
    with _open_mcap(uri) as reader:
        return dict(item for record in reader.iter_metadata() for item in record.metadata.items())


def are_stamps_sound(stamps: Sequence[int], log_times: Sequence[int]) -> bool:
    """Return whether a topic's stamps increase, and are on the recorder's clock."""
    return all(a < b for a, b in pairwise(stamps)) and all(
        abs(a - b) <= _MAX_LATENCY for a, b in zip(log_times, stamps, strict=True)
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


def _is_mcap(uri: str) -> bool:
    return uri.lower().endswith(".mcap")


@contextmanager
def _open_mcap(uri: str) -> Iterator[Any]:
    from mcap.exceptions import McapError
    from mcap.reader import make_reader
    from zstandard import ZstdError

    with open_file(uri) as file:
        try:
            yield make_reader(file, True)
        except (McapError, ZstdError, struct.error, ValueError, RuntimeError) as error:
            raise unreadable(uri, "not a whole MCAP file: try `mcap recover`") from error


def _mcap_messages(uri: str, topics: Collection[str] | None) -> Iterator[Message]:
    decoders: dict[int, Callable[[bytes], Any]] = {}
    with _open_mcap(uri) as reader:
        # To sort a file without chunks, the library would hold all of it in memory.
        is_chunked = bool((summary := reader.get_summary()) and summary.chunk_indexes)
        for schema, channel, message in reader.iter_messages(topics, log_time_order=is_chunked):
            if channel.id not in decoders:
                make = partial(_mcap_decoder, uri, schema, channel)
                decoders[channel.id] = _lazy_decoder(uri, channel.topic, make)
            name = schema.name if schema else ""
            yield Message(channel.topic, name, message.log_time, message.data, decoders[channel.id])


def _rosbag_messages(uri: str, topics: Collection[str] | None) -> Iterator[Message]:
    require_extra("mcap", "rosbags")
    from apsw import Error as SqliteError
    from rosbags import rosbag1, rosbag2
    from upath import UPath

    is_ros1 = uri.lower().endswith(".bag")
    path: Any = UPath(uri)
    open_file(uri).close()  # It names a Git LFS pointer.
    try:
        with rosbag1.Reader(path) if is_ros1 else rosbag2.Reader(path) as reader:
            wanted = [c for c in reader.connections if topics is None or c.topic in topics]
            decoders = {
                c.id: _lazy_decoder(
                    uri, c.topic, partial(_rosbag_decoder, c.msgtype, c.msgdef.data, is_ros1)
                )
                for c in wanted
            }
            for each, time, data in reader.messages(wanted) if wanted else ():
                yield Message(each.topic, each.msgtype, time, data, decoders[each.id])
    except (rosbag1.ReaderError, rosbag2.ReaderError, SqliteError, struct.error) as error:
        raise unreadable(uri, f"not a whole bag ({error})") from error


@lru_cache(maxsize=64)
def _rosbag_decoder(kind: str, definition: str, is_ros1: bool) -> Callable[[bytes], Any]:
    from rosbags.typesys import Stores, get_types_from_msg, get_typestore

    is_defined = bool(definition) and "IDL: " not in definition
    types = get_typestore(Stores.EMPTY if is_defined else Stores.ROS2_HUMBLE)
    types.register(get_types_from_msg(*(definition, kind) if is_defined else _GRIPPER_COMMAND))
    return partial(types.deserialize_ros1 if is_ros1 else types.deserialize_cdr, typename=kind)


def _lazy_decoder(
    uri: str, topic: str, make: Callable[[], Callable[[bytes], Any]]
) -> Callable[[bytes], Any]:
    """Most topics are never decoded, and may be in an encoding that is not installed."""
    decoder = lru_cache(make)

    def decode(data: bytes) -> Any:
        try:
            return decoder()(data)
        except (EpisodeError, FloraError):
            raise
        except Exception as error:  # Each encoding's library raises its own errors.
            cause = f"a message of {topic} is damaged, or the bag lacks a sound definition of it"
            raise unreadable(uri, cause) from error

    return decode


def _mcap_decoder(uri: str, schema: Any, channel: Any) -> Callable[[bytes], Any]:
    encoding, decode = channel.message_encoding, None
    if encoding == "json":
        return lambda data: json.loads(data, object_hook=lambda fields: _Json(**fields))
    if package := _DECODER_PACKAGES.get(encoding):
        require_extra("mcap", package)
        decode = import_module(f"{package}.decoder").DecoderFactory().decoder_for(encoding, schema)
    if decode is None:
        described = f"{encoding} with a schema in {schema.encoding}"
        raise unreadable(uri, f"{channel.topic} is {described}, which Flora cannot decode")
    return decode  # type: ignore[no-any-return]
