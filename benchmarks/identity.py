"""Merchant identity at scale, and beside Splink: python -m benchmarks.identity [--quick]

The rules of the contest: both read one Parquet file of simulated descriptors, each in a new
process with the same cores, and are timed from the loaded frame to a group for every descriptor.
Splink gets names with processors and numbers already stripped, each distinct name once, with its
MCC and ticket. Its time includes that cleaning and its unsupervised training. The ratio counts
only if our F1 is within 0.01 of Splink's best over three thresholds, or higher.
"""

import argparse
import json
import time
from datetime import date, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

LAST_DAY = date(2024, 6, 30)
TARGETS = {"seconds": 300, "gigabytes": 6, "ratio": 2}
TRADES = {
    "CAFE": 5814, "GRILL": 5812, "MARKET": 5411, "PHARMACY": 5912, "HOTEL": 7011, "FUEL": 5541,
    "HARDWARE": 5251, "BOOKS": 5942, "SALON": 7230, "DENTAL": 8021, "MOTORS": 7538, "SHOES": 5661,
}  # fmt: skip
PROCESSORS = ["SQ *", "PAYPAL *", "SUMUP *", "TST* "]


def b_cubed(groups, labels):
    """Precision and recall, each averaged over descriptors, and their F1."""
    table = pd.DataFrame({"group": list(groups), "label": list(labels), "one": 1})
    both = table.groupby(["group", "label"]).one.transform("size")
    precision, recall = (
        float((both / table.groupby(by).one.transform("size")).mean()) for by in ("group", "label")
    )
    return {
        "f1": 2 * precision * recall / (precision + recall),
        "precision": precision,
        "recall": recall,
    }


def invented_words(count, rng):
    syllables = np.array(
        [c + v + e for c in "BCDFGHKLMNPRSTVZ" for v in "AEIOU" for e in ("", "N", "R", "L")]
    )
    lengths = rng.choice([2, 3, 4], count, p=[0.02, 0.78, 0.2])
    parts = rng.choice(syllables, (count, 4)).tolist()
    return ["".join(each[:length]) for each, length in zip(parts, lengths, strict=True)]


def simulated_descriptors(count, seed=0):
    """Rows for `identify`, with each descriptor's true brand as `label`.

    About half are small shops, typed in a few ways. The rest are chains, with store numbers or
    towns, and web shops, with order numbers. All are cut to 25 characters.
    """
    rng = np.random.default_rng(seed)
    words, towns = invented_words(2 * count, rng), invented_words(max(count // 1000, 10), rng)
    trades, rows = list(TRADES), {}
    for label in range(count):
        kind, trade = rng.random(), trades[rng.integers(len(trades))]
        name = words[2 * label] + (f" {words[2 * label + 1]}" if rng.random() < 0.4 else "")
        many = min(int(5 + 8 * rng.pareto(1.2)), max(count // 50, 5))
        if kind < 0.015:
            texts = [f"{name} #{number:04} {towns[number % len(towns)]}" for number in range(many)]
        elif kind < 0.025:
            texts = [f"{name} {towns[at]}" for at in rng.integers(len(towns), size=many)]
        elif kind < 0.035:
            texts = [f"{name}.COM*{code:09X}" for code in rng.integers(16**9, size=many)]
        else:
            shop, slip = f"{name} {trade}", rng.integers(1, len(name))
            ways = [PROCESSORS[label % 4] + shop, f"{shop} LTD", shop[:slip] + shop[slip + 1 :]]
            texts = [shop, *(way for way in ways if rng.random() < 0.12)]
        for text in texts:
            rows.setdefault(text[:25].strip(), (label, TRADES[trade]))
        if len(rows) >= count:
            break
    seen = pd.DataFrame(list(rows.values())[:count], columns=["label", "mcc"])
    days = np.array([LAST_DAY - timedelta(ago) for ago in range(181)])
    started = rng.integers(181, size=count)
    # A brand's outlets share some of their customers.
    hashes = np.where(
        rng.random((count, 8)) < 0.2,
        rng.integers(2**58, size=(label + 1, 8))[seen.label],
        rng.integers(2**58, size=(count, 8)),
    )
    return seen.assign(
        merchant_id=list(rows)[:count],
        name=None,
        ticket=rng.lognormal(3, 1, label + 1)[seen.label] * rng.lognormal(0, 0.2, count),
        purchases=rng.geometric(0.05, count),
        first_purchase=days[started],
        last_purchase=days[(started * rng.random(count) ** 4).astype(int)],
        **{f"minhash_{at}": hashes[:, at] - 2**62 - 2**62 for at in range(8)},
    )


def ours(seen, earlier=None):
    from spendgraph.kernels.identity import identify

    review = earlier is None
    return identify(seen, pd.DataFrame() if review else earlier, review=review)


def by_splink(seen):
    """Each descriptor's cluster at three thresholds, and the seconds until the first of them."""
    import splink.comparison_library as compare
    from splink import DuckDBAPI, Linker, SettingsCreator, block_on

    started = time.perf_counter()
    prefixes = "|".join(prefix.replace("*", r"\*") for prefix in PROCESSORS)
    cleaned = seen.merchant_id.str.replace(
        rf"^(?:{prefixes})|(?:\.COM|[*#]| LTD).*", "", regex=True
    ).str.strip()
    codes, _ = pd.factorize(cleaned)
    names = (
        seen[["mcc", "ticket"]].assign(name=cleaned, unique_id=codes).drop_duplicates("unique_id")
    )
    names["first_word"] = names.name.str.split().str[0]
    settings = SettingsCreator(
        link_type="dedupe_only",
        comparisons=[
            compare.JaroWinklerAtThresholds("name", [0.95, 0.88, 0.8]),
            compare.ExactMatch("mcc"),
            compare.CustomComparison(
                [
                    {"sql_condition": "abs(ln(ticket_l / ticket_r)) < 0.5"},
                    {"sql_condition": "ELSE"},
                ],
                "ticket",
            ),
        ],
        blocking_rules_to_generate_predictions=[
            block_on("first_word"),
            block_on("substr(name, 1, 4)", "mcc"),
        ],
    )
    database = DuckDBAPI()
    linker = Linker(database.register(names), settings, log_level="ERROR")
    linker.training.estimate_probability_two_random_records_match(
        [block_on("first_word", "mcc")], recall=0.7
    )
    linker.training.estimate_u_using_random_sampling(max_pairs=1e6, seed=0)
    for rule in (block_on("first_word"), block_on("substr(name, 1, 4)", "mcc")):
        linker.training.estimate_parameters_using_expectation_maximisation(rule)
    pairs = linker.inference.predict(threshold_match_probability=0.5)
    clusterings, seconds = [], []
    for threshold in (0.9, 0.5, 0.99):
        clusters = linker.clustering.cluster_pairwise_predictions_at_threshold(pairs, threshold)
        clusterings.append(clusters.as_pandas_dataframe().set_index("unique_id").cluster_id[codes])
        seconds.append(time.perf_counter() - started)
    return clusterings, seconds[0]


def work(step, file):
    """One timed step, in a process of its own."""
    seen, kept = pd.read_parquet(file), file.with_suffix(".identities")
    if step == "splink":
        clusterings, seconds = by_splink(seen)
        scores = [b_cubed(clusters, seen.label) for clusters in clusterings]
        return {"seconds": seconds} | max(scores, key=lambda score: score["f1"])
    earlier = None
    if step == "night":
        # A night sees a tenth of the known descriptors again, beside its new ones.
        earlier, new = pd.read_parquet(kept), seen.first_purchase == LAST_DAY
        earlier = earlier[~earlier.merchant_id.isin(seen.merchant_id[new])]
        seen = seen[new | (seen.index % 10 == 0)].filter(regex="^(?!minhash)")
    started = time.perf_counter()
    found = ours(seen, earlier)
    result = {"seconds": time.perf_counter() - started}
    if step == "night":
        return result | {"new": len(found) - len(earlier)}
    found.to_parquet(kept)
    return result | b_cubed(found.set_index("merchant_id").brand_id[seen.merchant_id], seen.label)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.identity", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="small data: it checks the mechanics")
    parser.add_argument("--work", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.work:
        print(json.dumps(work(options.work[0], Path(options.work[1]))))
        return

    from benchmarks.timing import timed

    large, small = (16_000, 5_000) if options.quick else (1_600_000, 200_000)
    with TemporaryDirectory() as folder:
        files = {count: Path(folder, f"{count}.parquet") for count in (large, small)}
        for count, file in files.items():
            simulated_descriptors(count).to_parquet(file)
        steps = {"all": ("review", large), "night": ("night", large), "ours": ("review", small)}
        results = {
            name: {"descriptors": count}
            | timed("benchmarks.identity", "--work", step, files[count])
            for name, (step, count) in steps.items()
        }
        results["splink"] = timed("benchmarks.identity", "--work", "splink", files[small])
    ratio = results["splink"]["seconds"] / results["ours"]["seconds"]
    print(json.dumps(results | {"ratio": ratio, "targets": TARGETS}, indent=2))
    if results["ours"]["f1"] < results["splink"]["f1"] - 0.01:
        raise SystemExit("The ratio doesn't count: Splink is more accurate.")


if __name__ == "__main__":
    main()
