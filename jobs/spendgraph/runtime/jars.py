"""Java, and the four jars that no wheel holds."""

import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from importlib.resources import files
from pathlib import Path

import pyspark

from spendgraph.core.errors import UserError

DELTA_FOR_SPARK = {
    "4.0": ("4.4.1", "d0766b4b0ace348dca7a5851418767e1eea170c7303c4771cda2934f49627ce8"),
    "4.1": ("4.4.1", "ef0e152d6f43a22a4fed7b65a1b7508cee1e20a70f7d301fb53c6a9225e1b979"),
    "4.2": ("4.4.1", "2b1d2cd411bf0bbced64b96fe621f8ffce7bb6e394c8064ab783fc6edce449be"),
    "4.3": ("4.5.0", "2b764b00df8992ed9443aa7bd2a22c8de3ac09678ffa5b64875fa5f7fbbe8f14"),
}
DELTA_STORAGE = {
    "4.4.1": "f585818d646cb3625b305270ec24f3e6f0b6ea63ed9bac1ae8f340f8faaeae8f",
    "4.5.0": "995fb0ddb2b4bcbde287abe5094d75fb460df5b3e343e2a7bb2accd6b838a25e",
}
JAVA = "Java 25 (17 or 21 before Spark 4.2)"
GRAPHFRAMES = {
    ("io.graphframes", "graphframes-spark4_2.13", "0.12.3"): (
        "a78958f7ea3ac89ed1ea9dbbd1546f403d94151e969bb0de96e33697a5f49f50"
    ),
    ("io.graphframes", "graphframes-graphx-spark4_2.13", "0.12.3"): (
        "385ea9934bdeedff9cd4591df66ada45ce739148f15fe947a032886997626675"
    ),
}


def java() -> str:
    home = os.environ.get("JAVA_HOME")
    found = shutil.which("java", path=os.path.join(home, "bin") if home else None)
    if not found:
        raise UserError(
            f"Spark needs {JAVA}, and there is none {'in JAVA_HOME' if home else 'on PATH'}."
            "\nInstall it: apt install openjdk-25-jre-headless, or brew install --cask temurin@25"
        )
    return found


def cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "spendgraph"


def fetch(group: str, name: str, version: str, sha256: str) -> Path:
    """A verified jar: from $SPENDGRAPH_JARS if that is set, else the cache, filled on first use."""
    given = os.environ.get("SPENDGRAPH_JARS")
    jar = (Path(given) if given else cache() / "jars") / f"{name}-{version}.jar"
    if not jar.exists() and not given:
        jar.parent.mkdir(parents=True, exist_ok=True)
        # Under spark-submit, pyspark is imported from a zip file, which has no jars beside it.
        spark_home = os.environ.get("SPARK_HOME") or str(files("pyspark"))
        ivy = next(Path(spark_home, "jars").glob("ivy-*.jar"))
        with tempfile.TemporaryDirectory(dir=jar.parent) as folder:
            command = [java(), "-jar", str(ivy), "-cache", f"{folder}/ivy", "-notransitive"]
            command += ["-dependency", group, name, version, "-confs", "master"]
            command += ["-retrieve", f"{folder}/[artifact]-[revision].[ext]"]
            subprocess.run(command, capture_output=True)
            if Path(folder, jar.name).exists():
                os.replace(Path(folder, jar.name), jar)
    if not jar.exists():
        raise UserError(
            f"{jar} is missing, and {'SPENDGRAPH_JARS is set' if given else 'the download failed'}."
            f"\nPut {group}:{name}:{version} from Maven Central there."
        )
    if hashlib.sha256(jar.read_bytes()).hexdigest() != sha256:
        raise UserError(f"{jar} is not the expected file. Delete it, and it is fetched again.")
    return jar


def for_spark(version: str) -> dict[tuple[str, str, str], str]:
    """Delta has a jar for each minor version of Spark, and accepts only these patch versions."""
    numbers = tuple(map(int, re.findall(r"\d+", version)[:3]))
    if not ((4, 0, 1) <= numbers <= (4, 2, 0) or numbers == (4, 3, 0)):
        raise UserError(f"spendgraph runs on Spark 4.0.1 to 4.2.0 or 4.3.0, and this is {version}.")
    minor = "{}.{}".format(*numbers)
    delta, sha256 = DELTA_FOR_SPARK[minor]
    return {
        ("io.delta", f"delta-spark_{minor}_2.13", delta): sha256,
        ("io.delta", "delta-storage", delta): DELTA_STORAGE[delta],
        **GRAPHFRAMES,
    }


def paths(spark_version: str = pyspark.__version__) -> list[str]:
    return [str(fetch(*name, sha256)) for name, sha256 in for_spark(spark_version).items()]
