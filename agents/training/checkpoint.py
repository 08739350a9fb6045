"""A state tree as a zip file of JSON and arrays. Nothing is pickled, so loading runs no code.

Large arrays are loaded as maps of the file, so the replay is never in memory twice.
"""

import base64
import contextlib
import errno
import json
import math
import struct
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from qladder.agents.errors import UserError
from qladder.agents.files import open_atomic
from qladder.agents.state import State

MIN_MAPPED_BYTES = 2**20


def save(state: State, path: Path) -> None:
    with open_atomic(path) as file, zipfile.ZipFile(file, "w") as archive:

        def create_entry() -> IO[bytes]:
            return archive.open(str(len(archive.filelist)), "w", force_zip64=True)

        def encode_node(value: Any) -> Any:
            if isinstance(value, np.ndarray):
                with create_entry() as stream:
                    np.lib.format.write_array(stream, value, allow_pickle=False)
                return {"$array": archive.filelist[-1].filename}
            if isinstance(value, bytes):
                return {"$bytes": base64.b64encode(value).decode()}
            if isinstance(value, dict) and isinstance(next(iter(value), None), int):
                with create_entry() as stream:
                    stream.writelines(value.values())
                name = archive.filelist[-1].filename
                sizes = np.fromiter(map(len, value.values()), np.int32, len(value))
                keys = np.fromiter(value, np.int64, len(value))
                return {"$blobs": name, "keys": encode_node(keys), "sizes": encode_node(sizes)}
            if isinstance(value, dict):
                return {key: encode_node(child) for key, child in value.items()}
            return [encode_node(child) for child in value] if isinstance(value, list) else value

        archive.writestr("state.json", json.dumps(encode_node(state)))


def _map_array(stream: IO[bytes], entry: zipfile.ZipInfo, mapping: np.ndarray) -> np.ndarray:
    """A view of the archive's `mapping`. Reads `stream` to its end, which verifies the CRC."""
    np.lib.format.read_magic(stream)
    shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(stream)
    # The local header has 30 bytes, ending with the lengths of the two fields that follow it.
    field_lengths = struct.unpack_from("<2H", mapping.data, entry.header_offset + 26)
    offset = entry.header_offset + 30 + sum(field_lengths) + stream.tell()
    while stream.read(MIN_MAPPED_BYTES):
        pass
    data = np.frombuffer(mapping.data, dtype, math.prod(shape), offset)  # refuses object dtypes
    return data.reshape(shape, order="F" if is_fortran else "C")


def load(path: Path) -> State:
    @contextlib.contextmanager
    def open_entry(name: str) -> Iterator[IO[bytes]]:
        with archive.open(name) as stream:
            yield stream
            # zipfile checks the CRC only at the end, which a damaged array header can skip.
            if stream.read(1):
                raise zipfile.BadZipFile(f"entry {name} is longer than its header says")

    def decode_node(node: dict[str, Any]) -> Any:
        if "$array" in node:
            entry = archive.getinfo(node["$array"])
            with open_entry(entry.filename) as stream:
                if entry.file_size >= MIN_MAPPED_BYTES:
                    return _map_array(stream, entry, mapping)
                return np.lib.format.read_array(stream, allow_pickle=False)
        if "$blobs" in node:
            with open_entry(node["$blobs"]) as stream:
                pairs = zip(node["keys"], node["sizes"], strict=True)
                return {int(key): stream.read(int(size)) for key, size in pairs}
        return base64.b64decode(node["$bytes"]) if "$bytes" in node else node

    try:
        with zipfile.ZipFile(path) as archive:
            mapping = np.memmap(path, mode="c")
            return json.loads(archive.read("state.json"), object_hook=decode_node)
    except MemoryError as error:
        raise UserError(f"Cannot load {path}: out of memory.") from error
    except Exception as error:  # damaged headers raise about ten different types
        # A damaged offset gives EINVAL. Any other errno is the file system's fault.
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise UserError(f"Cannot read {path}: {error.strerror}.") from error
        cause = " ".join(str(error).split())[:100] or type(error).__name__
        raise UserError(
            f"{path} is damaged ({cause}). Restore it, or remove it to restart the run."
        ) from error
