"""Files, through Hadoop's file system API, so that any URI works."""

import re
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from pyspark.sql import SparkSession

from spendgraph.settings import is_uri


class File(NamedTuple):
    path: str
    size: int
    modified_ms: int

    @property
    def name(self) -> str:
        return self.path.rsplit("/", 1)[-1]


def qualified(path: str) -> str:
    """A bare path is on the local disk, whatever the cluster's default file system."""
    return path if is_uri(path) else f"file:{path}"


class Files:
    def __init__(self, spark: SparkSession) -> None:
        jvm: Any = spark._jvm
        self._path_type = jvm.org.apache.hadoop.fs.Path
        self._jvm = jvm
        self._sha256 = jvm.org.apache.commons.codec.digest.DigestUtils.sha256Hex
        self._conf = spark._jsc.hadoopConfiguration()

    def _resolve(self, path: str) -> tuple[Any, Any]:
        location = self._path_type(qualified(path))
        system = location.getFileSystem(self._conf)
        # The local file system would put a checksum file beside each of ours.
        return system.getRaw() if system.getScheme() == "file" else system, location

    def exists(self, path: str) -> bool:
        system, location = self._resolve(path)
        return system.exists(location)

    def find(self, pattern: str) -> list[File]:
        """The files that a pattern matches, and those in the folders that it matches."""
        patterns = self._jvm.org.apache.hadoop.fs.GlobExpander.expand(qualified(pattern))
        found, waiting = set(), [match for each in patterns for match in self._matches(each)]
        while waiting:
            status = waiting.pop()
            path = status.getPath()
            if status.isDirectory():
                waiting += self._visible(path.toString())
            else:
                found.add(File(path.toString(), status.getLen(), status.getModificationTime()))
        return sorted(found)

    def _visible(self, folder: str, *only: Any) -> list[Any]:
        system, location = self._resolve(folder)
        listed = system.listStatus(location, *only)
        return [s for s in listed if not s.getPath().getName().startswith((".", "_", "~$"))]

    def _matches(self, pattern: str) -> list[Any]:
        """Hadoop's own glob fails on a name with a colon, such as one that holds a time."""
        if not re.search(r"[*?\[{]", re.sub(r"\\.", "", pattern)):
            system, location = self._resolve(re.sub(r"\\(.)", r"\1", pattern))
            return [system.getFileStatus(location)] if system.exists(location) else []
        parent, name = pattern.rsplit("/", 1)
        only = self._jvm.org.apache.hadoop.fs.GlobFilter(name)
        above = self._matches(
            re.sub(r"^\w[\w+.-]*:(//[^/]*)?$", r"\g<0>/", parent)
        )  # a root needs its slash
        folders = [status.getPath() for status in above if status.isDirectory()]
        return [status for folder in folders for status in self._visible(folder.toString(), only)]

    def _open(self, path: str, decompressed: bool = False) -> Any:
        system, location = self._resolve(path)
        codecs = self._jvm.org.apache.hadoop.io.compress.CompressionCodecFactory
        codec = decompressed and codecs(self._conf).getCodec(location)
        stream = system.open(location)
        return closing(codec.createInputStream(stream) if codec else stream)

    def read(self, path: str) -> bytes:
        if path.startswith("file:"):  # bytes come from Java slowly, as text
            return Path(path.removeprefix("file:")).read_bytes()
        with self._open(path) as stream:
            return bytes(stream.readAllBytes())

    def head(self, path: str, size: int) -> bytes:
        """The first bytes, after any decompression."""
        with self._open(path, decompressed=True) as stream:
            return bytes(stream.readNBytes(size))

    def tail(self, file: File, size: int) -> bytes:
        with self._open(file.path) as stream:
            stream.seek(file.size - size)
            return bytes(stream.readAllBytes())

    def sha256(self, path: str, decompressed: bool = False) -> str:
        with self._open(path, decompressed) as stream:
            return self._sha256(self._jvm.java.io.BufferedInputStream(stream, 2**20))

    def write(self, path: str, content: bytes = b"") -> None:
        system, location = self._resolve(path)
        with closing(system.create(location, True)) as stream:
            stream.write(content)

    def write_new(self, path: str, content: bytes) -> None:
        """Create a file that appears whole or not at all."""
        folder, name = path.rsplit("/", 1)
        self.write(f"{folder}/.{name}", content)
        system, location = self._resolve(path)
        if not system.rename(self._resolve(f"{folder}/.{name}")[1], location):
            raise OSError(f"Can't create {path}")

    def delete(self, path: str, recursive: bool = False) -> None:
        system, location = self._resolve(path)
        system.delete(location, recursive)
