"""Reads a gzipped tar archive that nobody vouches for. Nothing is ever extracted under the names that it gives."""

import gzip
import posixpath
import tarfile
import zlib
from collections.abc import Iterator
from typing import IO

from gitopsd.core.errors import SourceError
from gitopsd.core.limits import MAX_FILE_BYTES, MAX_UNPACKED_BYTES, MAX_UNPACKED_FILES, format_size
from gitopsd.core.reason import Reason
from gitopsd.core.syntax.tar_end import fault_at_end

# tarfile holds a member's extended headers in memory, and copies the global ones for every member.
_MAX_HEADER_BYTES = 64 * 1024
_MAX_GLOBAL_HEADERS = 32
# Besides its content, an ordinary member takes a header, an extended header and padding.
_MAX_STREAM_BYTES = MAX_UNPACKED_BYTES + MAX_UNPACKED_FILES * 4 * tarfile.BLOCKSIZE


def read_archive(archive: IO[bytes]) -> Iterator[tuple[str, bytes | None]]:
    """Yields the path and content of each file, and None as the content of a directory. Raises SourceError.

    As in Flux, a symbolic link is left out. One that points out of the archive is refused, and so is a hard link or a
    device. The archive is known to be whole only once the iterator has ended.
    """
    try:
        with gzip.GzipFile(fileobj=archive) as unzipped:
            yield from _members(_Stream(unzipped))
    except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError, ValueError, RecursionError):
        raise _damaged() from None


def relative_path(name: str) -> str:
    """Returns a member's name as an artifact spells it, where the root is "". Raises SourceError if it may lead out."""
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if name.startswith("/") or ".." in parts or "\\" in name or "\0" in name:
        raise SourceError(f"the name {name[:200]!r} may lead out of its directory")
    return "/".join(parts)


def over_limit(message: str) -> SourceError:
    return SourceError(message, reason=Reason.LIMIT_EXCEEDED)


class _Stream:
    """The unzipped bytes, as tarfile reads them. It moves only forwards, and never past `allowed`."""

    def __init__(self, unzipped: gzip.GzipFile) -> None:
        self._unzipped = unzipped
        self._position = 0
        self._allowed = _MAX_HEADER_BYTES
        self.last_read = b""

    def allow(self, size: int) -> None:
        """Lets this much content be read, and the headers that follow it."""
        self._allowed = self._position + size + _MAX_HEADER_BYTES
        if self._position + size > _MAX_STREAM_BYTES:
            raise _too_large()

    def read(self, size: int) -> bytes:
        if size < 0 or self._position + size > self._allowed:
            raise over_limit(f"the archive has a header that is over the limit of {_MAX_HEADER_BYTES // 1024} KiB")
        self.last_read = self._unzipped.read(size)
        self._position += len(self.last_read)
        return self.last_read

    def read_padding(self, size: int) -> bytes:
        self.allow(size)
        return self.read(size)

    def seek(self, position: int) -> None:
        self.read(position - self._position)

    def tell(self) -> int:
        return self._position


def _members(stream: _Stream) -> Iterator[tuple[str, bytes | None]]:
    archive = tarfile.TarFile(fileobj=stream, encoding="utf-8")  # type: ignore[arg-type]
    count = size = 0
    while (member := archive.next()) is not None:
        archive.members.clear()  # type: ignore[attr-defined]  # It would keep every header.
        path = relative_path(member.name)
        _check_type(member, path)
        count, size = count + 1, size + member.size
        if count > MAX_UNPACKED_FILES:
            raise over_limit(f"the archive has more than the limit of {MAX_UNPACKED_FILES:,} files")
        if member.size > MAX_FILE_BYTES:
            raise over_limit(f"{path[:200]!r} is over the limit of {format_size(MAX_FILE_BYTES)}")
        if size > MAX_UNPACKED_BYTES:
            raise _too_large()
        if member.size < 0 or len(archive.pax_headers) > _MAX_GLOBAL_HEADERS:
            raise _damaged()
        stream.allow(member.size)
        if member.isdir():
            yield path, None
        elif member.isreg():
            if len(content := stream.read(member.size)) < member.size:
                raise _damaged()
            yield path, content
    if fault := fault_at_end(stream.last_read, stream.read_padding):
        raise _damaged(fault)


def _check_type(member: tarfile.TarInfo, path: str) -> None:
    if member.issym():
        target = posixpath.normpath(posixpath.join(posixpath.dirname(path), member.linkname))
        if target.partition("/")[0] in ("", ".."):
            raise SourceError(f"the link {path[:200]!r} leads out of its directory")
    elif member.islnk():
        raise SourceError(f"{path[:200]!r} is a hard link, which an archive may not hold")
    elif member.issparse() or not (member.isreg() or member.isdir()):
        raise SourceError(f"{path[:200]!r} is neither a plain file nor a directory")


def _damaged(fault: str = "") -> SourceError:
    return SourceError("it is not a whole, gzipped tar archive" + (f": {fault}" if fault else ""))


def _too_large() -> SourceError:
    return over_limit(f"the archive unpacks to more than the limit of {format_size(MAX_UNPACKED_BYTES)}")
