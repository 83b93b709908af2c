"""The atomic write that all saved files and reports use."""

import os
import shutil
from pathlib import Path
from uuid import uuid4

# Their entries, such as /dev/stdout, may link to a regular file that the shell holds open.
_DESCRIPTOR_DIRECTORIES = (Path("/dev"), Path("/dev/fd"), Path("/proc/self/fd"))


def write_text_atomically(path: str | os.PathLike[str], text: str) -> None:
    """Write `text` to `path` as UTF-8, with lone surrogates escaped. On failure, an existing file is left unchanged.

    An existing file keeps its permissions, and a symbolic link is followed. A FIFO or a device is written to directly.
    """
    target = Path(path).absolute()
    data = text.encode(errors="backslashreplace")
    is_special_file = target.exists() and not target.is_file()
    try:
        if is_special_file or target.parent in _DESCRIPTOR_DIRECTORIES:
            with target.open("ab") as stream:
                stream.write(data)
        else:
            _replace_file(target.resolve(), data)
    except OSError as error:  # its message may name the temporary file
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None


def _replace_file(path: Path, data: bytes) -> None:
    """Write `data` to a temporary file, and rename that to `path`."""
    temporary_path = path.with_name(f".{uuid4().hex}.tmp")
    try:
        with temporary_path.open("xb") as file:
            if path.exists():  # before any content is written, so that a private file is never readable
                shutil.copymode(path, temporary_path)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
