"""Each step beside its rivals, on the same simulated data: python -m benchmarks [--quick]"""

import argparse
import json
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryFile

import psutil
from deltalake import DeltaTable

from benchmarks import centrality
from benchmarks.merchant_graphs import simulated_graph
from spendgraph.cadence import DAY, days_between
from spendgraph.simulate.bank import LAST_DAY, SIZES, Size, write_bank

BUILD = Path("build")
TARGETS = {
    "edges": 5,
    "centrality": 6,
    "salience": 8,
    "likelihood": 3,
    "recommender": 3,
    "night": 5,
    "backfill": 2,
}
RIVALS = {
    "edges": ["self-join", "motif"],
    "salience": ["cross join"],
    "likelihood": ["pivot"],
    "recommender": ["Spark ALS"],
}


def timed(*words):
    """Run a Python module. Gives its seconds and peak memory, Java and workers included."""
    with TemporaryFile("w+") as said:
        started, peak = time.perf_counter(), 0
        process = psutil.Popen([sys.executable, "-m", *map(str, words)], stdout=said)
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
            time.sleep(0.2)
        result = {"seconds": time.perf_counter() - started, "gigabytes": peak / 1e9}
        said.seek(0)
        lines = said.read().splitlines()
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, words, lines)
    return result | (json.loads(lines[-1]) if lines[-1].startswith("{") else {"log": lines})


def spendgraph(folder, *words):
    return timed("spendgraph", *words, "--config", folder / "spendgraph.toml")


def simulated(name, size):
    """A new bank, with every source but credit's, which has no rival here."""
    folder = BUILD / "bench" / name
    shutil.rmtree(folder, ignore_errors=True)
    write_bank(folder, size)
    config = folder / "spendgraph.toml"
    sections = config.read_text().split("\n\n")
    config.write_text(
        "\n\n".join(section for section in sections if "sources.credit" not in section)
    )
    return folder


def month_end_night(folder):
    """Ours, as a command, with the last day's file new and last month's snapshots built."""
    last_file = folder / "landing" / "transactions" / f"{LAST_DAY}.parquet"
    waiting = last_file.rename(folder / last_file.name)
    spendgraph(folder, "run", "merchant_features", "--date", "2025-11-30")
    waiting.rename(last_file)
    return spendgraph(folder, "run", "--date", LAST_DAY)


def backfill(size, nights):
    days = days_between(LAST_DAY - nights * DAY, LAST_DAY - DAY)
    together = simulated("backfill", size)
    spendgraph(together, "run", "--date", days[0] - DAY)
    apart = Path(shutil.copytree(together, together / "apart"))
    ours = spendgraph(together, "backfill", "--from", days[0], "--to", days[-1])
    runs = [spendgraph(apart, "backfill", "--from", day, "--to", day) for day in days]
    scores = [
        DeltaTable(folder / "warehouse" / "customer_salience")
        .to_pyarrow_dataset()
        .to_table(["salience"])
        for folder in (together, apart)
    ]
    assert scores[0].sort_by("salience").equals(scores[1].sort_by("salience"))
    return {
        "ours": ours,
        "separate runs": {
            "seconds": sum(r["seconds"] for r in runs),
            "gigabytes": max(r["gigabytes"] for r in runs),
        },
    }


def contest(step, folder):
    results = {
        name: timed("benchmarks.contenders", step, name, folder) for name in ("ours", *RIVALS[step])
    }
    ours, *theirs = (result["output"] for result in results.values())
    for output in theirs:  # the same rows or, for a model, no worse an RMSE
        assert ours[0] <= output[0] * 1.001 if step == "likelihood" else ours == output, (
            step,
            ours,
            output,
        )
    return results


def measure(steps, bank, quick):
    if steps - {"centrality", "backfill"}:
        folder = simulated("bank", bank)
        ours = month_end_night(folder)
        yield from ((step, contest(step, folder)) for step in RIVALS if step in steps)
        if "night" in steps:
            yield (
                "night",
                {"ours": ours, "chained": timed("benchmarks.contenders", "night", "usual", folder)},
            )
    if "centrality" in steps:
        graph = simulated_graph("paper")
        found = centrality.compare(
            graph[:1000][:, :1000] if quick else graph, repeats=1 if quick else 3
        )
        yield (
            "centrality",
            {name: {"seconds": seconds} for name, seconds in found["seconds"].items()},
        )
    if "backfill" in steps:
        yield (
            "backfill",
            backfill(Size(300, 80, 20_000, 4, 5), 3)
            if quick
            else backfill(replace(SIZES["paper"], months=13), 14),
        )


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("steps", nargs="*", metavar="STEP", help=", ".join(TARGETS))
    parser.add_argument("--quick", action="store_true", help="small data: it checks the mechanics")
    parser.add_argument("--scale", type=float, help="a share of the bank's customers and merchants")
    options = parser.parse_args()
    scale, full = options.scale or (0.01 if options.quick else 1), SIZES["bank"]
    bank = Size(
        *(int(n * scale) for n in (full.customers, full.merchants, full.rows_per_year)),
        13,
        full.campaigns,
    )
    steps = set(options.steps or TARGETS) - (
        {"recommender"} if options.quick and not options.steps else set()
    )

    print(
        f"{bank}\n{'step':12}{'contender':15}{'seconds':>9}{'peak GB':>9}{'ratio':>7}{'target':>7}"
    )
    ratios, details = {}, {}
    for step, results in measure(steps, bank, options.quick):
        ours, *theirs = (result["seconds"] for result in results.values())
        ratios[step], details[step] = round(min(theirs) / ours, 2), results
        for name, result in results.items():
            memory = f"{result['gigabytes']:.1f}" if "gigabytes" in result else ""
            verdict = f"{ratios[step]:7.1f}{TARGETS[step]:7}" * (name == "ours")
            print(f"{step:12}{name:15}{result['seconds']:9.1f}{memory:>9}{verdict}", flush=True)
        BUILD.mkdir(exist_ok=True)
        (BUILD / "bench.json").write_text(json.dumps(ratios, indent=1))
        (BUILD / "bench-details.json").write_text(
            json.dumps({"bank": vars(bank)} | details, indent=1)
        )


if __name__ == "__main__":
    main()
