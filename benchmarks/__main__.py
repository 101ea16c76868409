"""Each step beside its rivals, on the same simulated data: python -m benchmarks [--quick]"""

import argparse
import json
import os
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

from deltalake import DeltaTable
from scipy.sparse import save_npz

from benchmarks import centrality
from benchmarks.merchant_graphs import simulated_graph
from benchmarks.timing import ENOUGH_SECONDS, in_turn, spendgraph, timed, timed_here
from spendgraph.core.cadence import DAY, days_between, month_end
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
    "centrality": ["NetworKit", "igraph"],
    "salience": ["cross join"],
    "likelihood": ["pivot"],
    "recommender": ["Spark ALS"],
}
CHAINED = ("edges", "salience", "likelihood")
QUICK_SETTINGS = "[likelihood]\ntrees = 10\n"  # for the rival too


def simulate(folder, size, settings=""):
    """A new bank, with every source but credit's, which has no rival here."""
    shutil.rmtree(folder, ignore_errors=True)
    write_bank(folder, size)
    config = folder / "spendgraph.toml"
    sections = [*config.read_text().split("\n\n"), settings]
    config.write_text("\n\n".join(part for part in sections if "sources.credit" not in part))


def prepare(folder, size, settings, timer):
    """Keep in `eve` a warehouse with what earlier months left, and all but the last day's file."""
    simulate(folder, size, settings)
    last_file = folder / "landing" / "transactions" / f"{LAST_DAY}.parquet"
    waiting = last_file.rename(folder / last_file.name)
    past = [("merchant_labels", ago) for ago in range(3, size.months - 11, 3)]
    for job, ago in [*past, ("merchant_features", 6)]:
        spendgraph(folder, "run", job, "--date", month_end(LAST_DAY, ago), timer=timer)
    waiting.rename(last_file)
    (folder / "warehouse").rename(folder / "eve")


def month_end_night(folder, timer):
    shutil.rmtree(folder / "warehouse", ignore_errors=True)
    shutil.copytree(folder / "eve", folder / "warehouse", copy_function=os.link)
    return spendgraph(folder, "run", "--date", LAST_DAY, timer=timer)


def backfill(size, nights, timer):
    command = partial(spendgraph, timer=timer)
    days = days_between(LAST_DAY - nights * DAY, LAST_DAY - DAY)
    together = BUILD / "bench" / "backfill"
    simulate(together, size)
    command(together, "run", "--date", days[0] - DAY)
    apart = Path(shutil.copytree(together, together / "apart"))
    ours = command(together, "backfill", "--from", days[0], "--to", days[-1])
    runs = [command(apart, "backfill", "--from", day, "--to", day) for day in days]
    scores = [
        DeltaTable(folder / "warehouse" / "customer_salience")
        .to_pyarrow_dataset()
        .to_table(["salience"])
        for folder in (together, apart)
    ]
    assert scores[0].sort_by("salience").equals(scores[1].sort_by("salience"))
    return {"ours": ours, "separate runs": in_turn(runs)}


def contest(step, data, options):
    """A later rival is stopped once it is clearly slower than the first rival."""
    command = ["benchmarks.centrality"] if step == "centrality" else ["benchmarks.contenders", step]
    runs, patience = 1 if options.quick else 3, options.patience
    timer = timed if step == "centrality" else options.timer
    results = {"ours": timer(*command, "ours", data, runs)}
    for name in RIVALS[step]:
        results[name] = timer(
            *command, name, data, runs, patience=max(patience, 2 * ENOUGH_SECONDS)
        )
        patience = min(patience, results[name]["seconds"])
    outputs = {name: result.pop("output") for name, result in results.items() if "output" in result}
    ours = outputs.pop("ours")
    for name, theirs in outputs.items():
        if step == "centrality":
            centrality.assert_same(ours, theirs, name)
        elif step == "likelihood":
            results["ours"]["rmse"], results[name]["rmse"] = ours, theirs
            if ours > theirs * 1.001:
                results["ours"]["fault"] = f"our RMSE is {ours:.4f}, and theirs {theirs:.4f}"
        else:
            assert ours == theirs, (step, name, ours, theirs)
    return results


def fastest_rival(results):
    return min((r for name, r in results.items() if name != "ours"), key=lambda r: r["seconds"])


def at_the_bank(steps, size, options):
    folder = BUILD / "bench" / f"{'quick' if options.quick else 'bank'}-{size.customers}"
    if not (folder / "eve").exists():
        prepare(folder, size, QUICK_SETTINGS if options.quick else "", options.timer)
    if "night" in steps or not (folder / "warehouse" / "published").exists():
        ours = month_end_night(folder, options.timer)
    chain = []
    for step in (*CHAINED, "recommender"):
        if step in steps or (step in CHAINED and "night" in steps):
            yield step, (results := contest(step, folder, options))
            chain += [fastest_rival(results)] * (step in CHAINED)
    if "night" in steps:
        chain.append(options.timer("benchmarks.contenders", "night", "writes", folder, 1))
        chain.append(timed("benchmarks.usual_paths", folder, patience=options.patience))
        yield "night", {"ours": ours, "chained": in_turn(chain) | {"parts": chain}}
        for rival in ("one_machine", "one_machine_monthly"):
            print(rival, timed(f"benchmarks.{rival}", folder, patience=options.patience))


def measure(steps, bank, options):
    quick = options.quick
    if steps - {"centrality", "backfill"}:
        yield from at_the_bank(steps, bank, options)
    if "centrality" in steps:
        graph, file = simulated_graph("paper"), BUILD / "bench" / "graph.npz"
        save_npz(file, graph[:800][:, :800] if quick else graph)
        yield "centrality", contest("centrality", file, options)
    if "backfill" in steps:
        size = Size(300, 80, 20_000, 4, 5) if quick else replace(SIZES["paper"], months=13)
        yield "backfill", backfill(size, 2 if quick else 4, options.timer)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("steps", nargs="*", metavar="STEP", help=", ".join(TARGETS))
    parser.add_argument("--quick", action="store_true", help="small data: it checks the mechanics")
    parser.add_argument("--scale", type=float, help="a share of the full bank (default: 0.25)")
    parser.add_argument(
        "--patience",
        type=float,
        default=300,
        help="seconds after which a rival is stopped",
    )
    options = parser.parse_args()
    if unknown := set(options.steps) - set(TARGETS):
        parser.error(f"there is no step {unknown.pop()}")
    scale, full = options.scale or (0.002 if options.quick else 0.25), SIZES["bank"]
    counts = (int(n * scale) for n in (full.customers, full.merchants, full.rows_per_year))
    bank = Size(*counts, 7 if options.quick else full.months, max(int(full.campaigns * scale), 10))
    steps = set(options.steps or TARGETS.keys() - ({"recommender"} if options.quick else set()))
    options.timer = timed_here if options.quick else timed  # Java's starts would double its time

    (BUILD / "bench").mkdir(parents=True, exist_ok=True)
    print(bank)
    print(f"{'step':12}{'contender':15}{'seconds':>9}{'peak GB':>9}{'ratio':>7}{'target':>7}")
    ratios, details = {}, {"bank": vars(bank)}
    for step, results in measure(steps, bank, options):
        ratios[step] = round(fastest_rival(results)["seconds"] / results["ours"]["seconds"], 2)
        details[step] = results
        for name, result in results.items():
            verdict = f"{ratios[step]:7.1f}{TARGETS[step]:7}" * (name == "ours")
            verdict += "  stopped" * result.get("stopped", False)
            figures = f"{result['seconds']:9.1f}{result['gigabytes']:9.1f}"
            print(f"{step:12}{name:15}{figures}{verdict}", flush=True)
        (BUILD / "bench.json").write_text(json.dumps(ratios, indent=1))
        (BUILD / "bench-details.json").write_text(json.dumps(details, indent=1))
    for step in ratios:
        if fault := details[step]["ours"].get("fault"):
            raise SystemExit(f"The {step} ratio doesn't count: {fault}.")


if __name__ == "__main__":
    main()
