"""Timing a process, with all that it starts."""

import io
import json
import runpy
import subprocess
import sys
import time
from collections import Counter
from contextlib import redirect_stdout, suppress
from statistics import median
from tempfile import TemporaryFile
from unittest.mock import patch

import psutil

ENOUGH_SECONDS = 60
START_SECONDS = 15


def repeatedly(function, runs):
    """Its median seconds and its result, over so many runs or as many as take ENOUGH_SECONDS."""
    seconds = []
    while len(seconds) < int(runs) and sum(seconds) < ENOUGH_SECONDS:
        started = time.perf_counter()
        result = function()
        seconds.append(time.perf_counter() - started)
    return median(seconds), result


def timed(*words, patience=float("inf"), python=sys.executable):
    """Run a Python module. Gives its seconds and peak memory, Java and workers included.

    A last line of JSON adds to that. A process is stopped once it has worked for `patience`
    seconds, beyond the time that it may take to start.
    """
    with TemporaryFile("w+") as said:
        started, peaks = time.perf_counter(), Counter()
        process = psutil.Popen([python, "-m", *map(str, words)], stdout=said)
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peaks |= _memory(process)
                if time.perf_counter() - started > patience + START_SECONDS:
                    for member in (*process.children(recursive=True), process):
                        member.kill()
                    return {"seconds": patience, "stopped": True, **peaks}
            time.sleep(0.2)
        result = {"seconds": time.perf_counter() - started, **peaks}
        said.seek(0)
        lines = said.read().splitlines()
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, words, lines)
    return result | _reported(lines)


def _memory(process):
    """Of the whole family; of Python's driver; of that with its Java; of the largest worker."""

    def held(members, *names):
        return [each.memory_info().rss / 1e9 for each in members if each.name().startswith(names)]

    # For a moment after Java forks, its memory shows twice, under a thread's name.
    own, family = process.memory_info().rss / 1e9, process.children(recursive=True)
    return Counter(
        gigabytes=own + sum(held(family, "java", "python")),
        own_gigabytes=own,
        driver_gigabytes=own + sum(held(process.children(), "java")),
        worker_gigabytes=max(held(family, "python"), default=0),
    )


def timed_here(module, *words, patience=None):
    """The same in this process, where all share one Spark session, and none is stopped.

    The memory is what this process and its children hold at the end.
    """
    started, arguments = time.perf_counter(), [module, *map(str, words)]
    with redirect_stdout(io.StringIO()) as said, patch.object(sys, "argv", arguments):
        try:
            runpy.run_module(module, run_name="__main__")
        except SystemExit as end:
            if end.code:
                raise
    seconds, process = time.perf_counter() - started, psutil.Process()
    held = sum(each.memory_info().rss for each in (process, *process.children(recursive=True)))
    return {"seconds": seconds, "gigabytes": held / 1e9} | _reported(said.getvalue().splitlines())


def _reported(lines):
    return json.loads(lines[-1]) if lines[-1].startswith("{") else {"log": lines}


def print_jobs(result):
    """The time of each job, from a timed command's own log."""
    print(*(line for line in result["log"] if " done in " in line), sep="\n")


def spendgraph(folder, *words, timer=timed):
    return timer("spendgraph", *words, "--config", folder / "spendgraph.toml")


def in_turn(results):
    """The time and memory of running these one after another."""
    return {
        "seconds": sum(result["seconds"] for result in results),
        "gigabytes": max(result["gigabytes"] for result in results),
        "stopped": any(result.get("stopped") for result in results),
    }
