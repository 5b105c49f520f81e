"""Writing a file whole or not at all."""

import os
import secrets
from pathlib import Path

from gtjax.errors import DataError

PathLike = str | os.PathLike[str]


class ExistsError(DataError, FileExistsError):
    """A file would have been replaced."""


def require_absent(path: PathLike) -> None:
    if os.path.lexists(path):
        raise ExistsError(
            f"{os.fspath(path)!r} exists. Choose another name, or pass overwrite=True (--overwrite)."
        )


def write(path: PathLike, text: str, overwrite: bool = True) -> None:
    """Write beside the file and then rename, so that a failure leaves any old one as it was."""
    if not overwrite:
        require_absent(path)
    target = Path(path).resolve()
    draft = target.parent / f".{secrets.token_hex(8)}.tmp"
    try:
        with draft.open("x", encoding="utf-8", errors="backslashreplace", newline="") as stream:
            stream.write(text)
            stream.flush()
            os.fsync(stream.fileno())
        if target.exists():
            draft.chmod(target.stat().st_mode & 0o777)
        os.replace(draft, target)
    except OSError as error:
        raise DataError(
            f"Cannot write {os.fspath(path)!r}: {error.strerror or error}. Check the folder."
        ) from None
    finally:
        if os.path.lexists(draft):
            draft.unlink()
