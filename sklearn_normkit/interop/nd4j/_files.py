"""Reads and writes a normalizer's bytes, in a file of their own or in a model zip."""

import io
import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from sklearn_normkit.interop.nd4j._stream import pack_text, starts_like_array

MAGIC = pack_text("NORMALIZER")
"""Every normalizer begins with these bytes."""
FORMAT_VERSION = 1
"""This number follows ``MAGIC``."""

_ZIP_MAGIC = b"PK"
_ZIP_ENTRY = "normalizer.bin"
_MAX_MIB = 64
_MAX_BYTES = _MAX_MIB << 20
_BYTES_PER_READ = 1 << 16


def read_normalizer(path_or_file: Any) -> bytes:
    """Return the bytes that follow ``MAGIC``, in a normalizer's file or a model zip.

    The content tells which kind of file it is, since the names are often wrong.
    """
    if _is_path(path_or_file):
        with open(path_or_file, "rb") as file:
            return read_normalizer(file)
    _check_binary_file(path_or_file, method="read")
    file = path_or_file
    head = _read_up_to(file, len(MAGIC))
    if not head.startswith(_ZIP_MAGIC):
        return _read_after_magic(head, file)
    if hasattr(file, "seekable") and file.seekable():
        return _read_from_zip(file)
    # A zip's directory is at its end, so a stream must first be read into memory.
    rest = _read_up_to(file, _MAX_BYTES + 1)
    _check_size(len(rest), "A model zip that is read from a stream without seek")
    return _read_from_zip(io.BytesIO(head + rest))


def write_normalizer(path_or_file: Any, data: bytes) -> None:
    """Write a normalizer's bytes to a file, or into the model zip at a path.

    A file at a path is replaced at once or not at all.
    """
    _check_size(len(data), "The normalizer")
    if not _is_path(path_or_file):
        _check_binary_file(path_or_file, method="write")
        path_or_file.write(data)
        return
    path = Path(os.fsdecode(path_or_file))
    if path.exists() and not path.is_file():  # A pipe or device cannot be replaced.
        path.write_bytes(data)
        return
    path = path.resolve()
    # The draft lies beside the file, since a rename is atomic only on one file system.
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, path.name)
        if path.exists() and _is_zip(path):
            _copy_model_zip(path, draft, data)
        else:
            draft.write_bytes(data)
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)


def _check_size(n_bytes: int, subject: str) -> None:
    """Raise if the size is above the limit. ``subject`` begins the error's sentence."""
    if n_bytes > _MAX_BYTES:
        raise ValueError(f"{subject} is larger than the limit of {_MAX_MIB} MiB.")


def _is_path(path_or_file: object) -> bool:
    return isinstance(path_or_file, str | os.PathLike)


def _check_binary_file(file: object, method: str) -> None:
    """Raise if the file is in text mode, or lacks the method "read" or "write"."""
    if isinstance(file, io.TextIOBase) or not hasattr(file, method):
        raise TypeError(
            "path_or_file must be a path, or a file opened in binary mode such as "
            f"io.BytesIO; got {type(file).__name__}."
        )


def _is_zip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_ZIP_MAGIC)) == _ZIP_MAGIC


def _read_up_to(stream: IO[bytes], n_bytes: int) -> bytes:
    """Read ``n_bytes``, or fewer if the stream ends.

    It reads in pieces, since one large read allocates all its memory first, and a read
    from a raw stream may stop early.
    """
    pieces = []
    while n_bytes:
        piece = stream.read(min(n_bytes, _BYTES_PER_READ))
        if not piece:
            break
        pieces.append(piece)
        n_bytes -= len(piece)
    return b"".join(pieces)


def _read_after_magic(head: bytes, stream: IO[bytes]) -> bytes:
    """Return the rest of a stream, if ``head``, which was read from it, is ``MAGIC``.

    Otherwise it raises an error that says what the file seems to be.
    """
    if head != MAGIC:
        if starts_like_array(head):
            raise ValueError(
                "This is an array that ND4J saved, not a normalizer. Save the "
                "normalizer with NormalizerSerializer, or pass the model's zip."
            )
        if MAGIC.startswith(head) or _ZIP_MAGIC.startswith(head):
            problem = "is cut short"
        else:
            problem = f"starts with {head!r}"
        raise ValueError(
            f"This is neither an ND4J normalizer nor a DL4J model zip: it {problem}."
        )
    data = _read_up_to(stream, _MAX_BYTES)
    _check_size(len(head) + len(data), "The normalizer")
    return data


def _read_from_zip(file: IO[bytes]) -> bytes:
    """Return the bytes that follow ``MAGIC`` in the normalizer of a model zip."""
    with _open_model_zip(file) as archive:
        if _ZIP_ENTRY not in archive.namelist():
            raise ValueError(
                f"The zip has no {_ZIP_ENTRY}: the model was saved without a "
                "normalizer."
            )
        entry = archive.getinfo(_ZIP_ENTRY)
        _check_size(entry.file_size, f"The zip's {_ZIP_ENTRY}")
        # Java uses only these two compression methods. With any other, zipfile cannot
        # limit how much memory the entry expands to.
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f"The zip's {_ZIP_ENTRY} is neither stored nor deflated.")
        with archive.open(entry) as stream:
            return _read_after_magic(stream.read(len(MAGIC)), stream)


@contextmanager
def _open_model_zip(path_or_file: Path | IO[bytes]) -> Iterator[zipfile.ZipFile]:
    """Open a zip for reading. Damage, even if met later, raises a ValueError."""
    try:
        with zipfile.ZipFile(path_or_file) as archive:
            for entry in archive.infolist():
                if not 0 <= entry.header_offset < archive.start_dir:
                    raise zipfile.BadZipFile("An entry lies outside the file")
            yield archive
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        RuntimeError,  # An entry is marked as encrypted, or as needing a newer zipfile.
        UnicodeError,
    ) as error:
        raise ValueError(
            f"The model zip is cut short or damaged: {error!r}."
        ) from error


def _copy_model_zip(path: Path, draft: Path, normalizer: bytes) -> None:
    """Copy the model zip at ``path`` to ``draft``, with this normalizer as its own."""
    with _open_model_zip(path) as old:
        entry_names = old.namelist()
        if "configuration.json" not in entry_names and _ZIP_ENTRY not in entry_names:
            raise ValueError(
                f"{path} is a zip, but no DL4J model, so it was left as it is. Choose "
                "another path."
            )
        with zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED) as new:
            for entry in old.infolist():
                if entry.filename != _ZIP_ENTRY:
                    with old.open(entry) as source, new.open(entry, "w") as copy:
                        shutil.copyfileobj(source, copy)
            new.writestr(_ZIP_ENTRY, normalizer)
