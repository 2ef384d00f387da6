"""Where a normalizer's bytes live: a file of their own, or an entry of a model zip."""

import io
import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sklearn_normkit.interop.nd4j._stream import is_array, text

MAGIC = text("NORMALIZER")
_ZIP_MAGIC = b"PK"
_ENTRY = "normalizer.bin"
_LIMIT_MIB = 64
_LIMIT = _LIMIT_MIB << 20


def read(source: Any) -> bytes:
    """The bytes of the normalizer, after ``MAGIC``. The content tells which kind of
    file it is, since the names are often wrong."""
    if _is_path(source, "read"):
        with open(source, "rb") as file:
            return read(file)
    head = _read_up_to(source, len(MAGIC))
    if not head.startswith(_ZIP_MAGIC):
        return _after_magic(head, source)
    if not (hasattr(source, "seekable") and source.seekable()):
        rest = _read_up_to(source, _LIMIT + 1)
        check_size(len(rest), "A model zip that is read from a stream without seek")
        source = io.BytesIO(head + rest)
    with _model_zip(source) as archive:
        if _ENTRY not in archive.namelist():
            raise ValueError(
                f"The zip has no {_ENTRY}: the model was saved without a normalizer."
            )
        entry = archive.getinfo(_ENTRY)
        check_size(entry.file_size, f"The zip's {_ENTRY}")
        # Java writes no others, and zipfile cannot bound what they expand to.
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f"The zip's {_ENTRY} is neither stored nor deflated.")
        with archive.open(entry) as stream:
            return _after_magic(stream.read(len(MAGIC)), stream)


def write(target: Any, data: bytes) -> None:
    """Write a normalizer. A file at a path is replaced at once or not at all."""
    check_size(len(data), "The normalizer")
    if not _is_path(target, "write"):
        target.write(data)
        return
    path = Path(os.fsdecode(target))
    if path.exists() and not path.is_file():  # a pipe or device cannot be replaced
        path.write_bytes(data)
        return
    path = path.resolve()
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, path.name)
        if path.exists() and _is_zip(path):
            _copy_model(path, draft, data)
        else:
            draft.write_bytes(data)
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)


def check_size(size: int, what: str) -> None:
    if size > _LIMIT:
        raise ValueError(f"{what} is larger than the limit of {_LIMIT_MIB} MiB.")


def _is_path(place: Any, method: str) -> bool:
    if isinstance(place, str | os.PathLike):
        return True
    if isinstance(place, io.TextIOBase) or not hasattr(place, method):
        raise TypeError(
            "path_or_file must be a path, or a file opened in binary mode such as "
            f"io.BytesIO; got {type(place).__name__}."
        )
    return False


def _is_zip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_ZIP_MAGIC)) == _ZIP_MAGIC


def _read_up_to(stream: Any, size: int) -> bytes:
    """In pieces, since one large read allocates first, and a raw one may stop early."""
    pieces = []
    while size and (piece := stream.read(min(size, 1 << 16))):
        pieces.append(piece)
        size -= len(piece)
    return b"".join(pieces)


def _after_magic(head: bytes, stream: Any) -> bytes:
    if head != MAGIC:
        if is_array(head):
            raise ValueError(
                "This is an array that ND4J saved, not a normalizer. Save the "
                "normalizer with NormalizerSerializer, or pass the model's zip."
            )
        is_cut = MAGIC.startswith(head) or _ZIP_MAGIC.startswith(head)
        found = "is cut short" if is_cut else f"starts with {head!r}"
        raise ValueError(
            f"This is neither an ND4J normalizer nor a DL4J model zip: it {found}."
        )
    data = _read_up_to(stream, _LIMIT)
    check_size(len(head) + len(data), "The normalizer")
    return data


@contextmanager
def _model_zip(source: Any) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(source) as archive:
            starts = (entry.header_offset for entry in archive.infolist())
            if not all(0 <= start < archive.start_dir for start in starts):
                raise zipfile.BadZipFile("An entry lies outside the file")
            yield archive
    # RuntimeError: an entry is marked as encrypted, or as needing a newer zipfile.
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, UnicodeError) as e:
        raise ValueError(f"The model zip is cut short or damaged: {e!r}.") from e


def _copy_model(path: Path, draft: Path, normalizer: bytes) -> None:
    with _model_zip(path) as old:
        if not {"configuration.json", _ENTRY} & set(old.namelist()):
            raise ValueError(
                f"{path} is a zip, but no DL4J model, so it was left as it is. Choose "
                "another path."
            )
        with zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED) as new:
            for entry in old.infolist():
                if entry.filename != _ENTRY:
                    with old.open(entry) as source, new.open(entry, "w") as copy:
                        shutil.copyfileobj(source, copy)
            new.writestr(_ENTRY, normalizer)
