"""Files, through Hadoop's file system API, so that any URI works."""

from contextlib import closing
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
        system, location = self._resolve(pattern)
        found, waiting = [], list(system.globStatus(location) or [])
        while waiting:
            status = waiting.pop()
            path = status.getPath()
            if path.getName().startswith((".", "_", "~$")) and path.getName() != location.getName():
                continue
            if status.isDirectory():
                waiting += system.listStatus(path)
            else:
                size, modified = status.getLen(), status.getModificationTime()
                found.append(File(path.toString(), size, modified))
        return sorted(found)

    def read(self, path: str) -> bytes:
        system, location = self._resolve(path)
        with closing(system.open(location)) as stream:
            return bytes(stream.readAllBytes())

    def sha256(self, path: str) -> str:
        system, location = self._resolve(path)
        with closing(system.open(location)) as stream:
            return self._sha256(stream)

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
