"""The results of Bahrami et al. (2023), on any bank's merchants."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.model_selection import StratifiedKFold

from spendgraph.core.errors import NotEnoughData
from spendgraph.merchants.activity import PERIOD_MONTHS
from spendgraph.studies.merchants import audits, comparison, plots
from spendgraph.studies.merchants.comparison import FOREST, Split

FOLDS = 10
PAPER_DIMENSIONS = 128
MAX_CATEGORIES = 30
TEXT_COLUMNS = ["mcc", "category", "district"]
AUDITED_COLUMNS = [
    *audits.MEASURES,
    *("district_population", "district_income", "income_mean", "income_median"),
]
# As in the paper, each of these is added to the merchant's category and surroundings.
COMBINATIONS = [
    ["merchant"],
    ["revenue"],
    ["customer"],
    ["network"],
    ["node2vec"],
    ["movement"],
    ["revenue", "customer"],
    ["revenue", "network"],
    ["customer", "network"],
    ["revenue", "customer", "network"],
    ["revenue", "customer", "node2vec"],
]

Sets = dict[str, list[str]]


def evaluate_performance(
    merchants: pd.DataFrame,
    feature_sets: Sets,
    vectors: dict[int, pd.DataFrame],
    monthly: pd.DataFrame | None = None,
    *,
    max_merchants: int = 2500,
    seed: int = 0,
) -> tuple[dict[str, pd.DataFrame], dict[str, Figure]]:
    """Tables and figures by title. An analysis whose inputs are absent is left out.

    `merchants` has one row per cut-off (as_of) and merchant, with its later label. Models see at
    most `max_merchants` of the latest cut-off and twice as many earlier rows; audits see them all.
    """
    merchants = _tidy(merchants)
    month = merchants["as_of"].dt.year * 12 + merchants["as_of"].dt.month
    latest = merchants[month == month.max()]
    tested = _sample(latest, max_merchants, seed)
    if not _has_every_label(tested):
        raise NotEnoughData(
            f"Comparing models takes {FOLDS} poor, {FOLDS} medium and {FOLDS} well merchants at "
            f"the latest cut-off, which has {len(latest)} in all."
        )
    # An earlier label must have been known by the latest cut-off.
    earlier = _sample(merchants[month <= month.max() - PERIOD_MONTHS], 2 * max_merchants, seed)
    rows = merchants.loc[earlier.index.union(tested.index)]
    features, sets = _features(rows, feature_sets, vectors)
    labels = rows["label"]

    layout = StratifiedKFold(FOLDS, shuffle=True, random_state=seed).split(tested, tested["label"])
    folds = [
        comparison.split(features, labels, tested.index[train], tested.index[test])
        for train, test in layout
    ]
    designs = {f"{FOLDS} folds": folds}
    if _has_every_label(earlier):
        designs["out of time"] = [comparison.split(features, labels, earlier.index, tested.index)]

    tables = {"Merchants by label": _label_counts(latest, tested, earlier)}
    for design, splits in designs.items():
        tables[f"AUC, {design}"] = _compare_models(splits, sets, seed)
    tables["node2vec dimensions, forest AUC"] = _compare_dimensions(designs, sets, seed)
    figures: dict[str, Figure] = {}
    for more_tables, more_figures in (
        _describe_features(features.loc[tested.index], tested["label"], folds, sets, seed),
        _audit_labels(latest, monthly),
    ):
        tables |= more_tables
        figures |= more_figures
    return {title: table for title, table in tables.items() if not table.empty}, figures


def _tidy(merchants: pd.DataFrame) -> pd.DataFrame:
    """Labelled rows in a fixed order, with every column that the audits read."""
    absent = [name for name in TEXT_COLUMNS + AUDITED_COLUMNS if name not in merchants]
    merchants = merchants.assign(as_of=pd.to_datetime(merchants["as_of"]), **dict.fromkeys(absent))
    merchants = merchants.dropna(subset="label").astype({"label": object})
    merchants = merchants.astype(dict.fromkeys(TEXT_COLUMNS, "string"))
    return merchants.sort_values(["as_of", "merchant_id"], ignore_index=True)


def _sample(rows: pd.DataFrame, limit: int, seed: int) -> pd.DataFrame:
    return rows.sample(min(limit, len(rows)), random_state=seed).sort_index()


def _has_every_label(rows: pd.DataFrame) -> bool:
    return all((rows["label"] == label).sum() >= FOLDS for label in audits.LABELS)


def _label_counts(
    latest: pd.DataFrame, tested: pd.DataFrame, earlier: pd.DataFrame
) -> pd.DataFrame:
    groups = {"latest cut-off": latest, "of those, modelled": tested, "earlier, modelled": earlier}
    return pd.DataFrame(
        {"rows": name, **{label: (rows["label"] == label).sum() for label in audits.LABELS}}
        for name, rows in groups.items()
        if len(rows)
    )


def _features(
    rows: pd.DataFrame, feature_sets: Sets, vectors: dict[int, pd.DataFrame]
) -> tuple[pd.DataFrame, Sets]:
    """Every numeric column that a model may use, and the non-empty sets of them."""
    category = rows["mcc"].fillna(rows["category"])
    common = category.value_counts().sort_index().nlargest(MAX_CATEGORIES).index
    blocks = {"category": pd.get_dummies(category.where(category.isin(common)), prefix="category")}
    for name, columns in feature_sets.items():
        blocks[name] = rows[[column for column in columns if column not in TEXT_COLUMNS]]
    keys = pd.MultiIndex.from_frame(rows[["as_of", "merchant_id"]])
    for dimensions, frame in sorted(vectors.items()):
        position = pd.MultiIndex.from_arrays(
            [pd.to_datetime(frame["as_of"]), frame["merchant_id"]]
        ).get_indexer(keys)
        found = frame["embedding"].iloc[position[position >= 0]].tolist()
        block = pd.DataFrame(found, index=rows.index[position >= 0]).reindex(rows.index)
        blocks[f"node2vec {dimensions}"] = block.add_prefix(f"node2vec {dimensions}:")

    features = pd.concat(blocks.values(), axis=1).astype(float).replace([np.inf, -np.inf], np.nan)
    features = features.loc[:, ~features.columns.duplicated() & (features.max() > features.min())]
    sets = {name: [c for c in block if c in features] for name, block in blocks.items()}
    sets = {name: columns for name, columns in sets.items() if columns}
    embedded = [columns for name, columns in sets.items() if name.startswith("node2vec")]
    if embedded:
        sets["node2vec"] = min(embedded, key=lambda columns: abs(len(columns) - PAPER_DIMENSIONS))
    return features, sets


def _base(sets: Sets) -> list[str]:
    return [name for name in ("category", "merchant") if name in sets]


def _compare_models(splits: list[Split], sets: Sets, seed: int) -> pd.DataFrame:
    """One row per combination of feature sets, one column per model: the mean AUC of the splits."""
    combinations = [names for names in [["category"], *COMBINATIONS] if sets.keys() >= set(names)]
    levels = [name for name in ("revenue", "customer", "network") if name in sets]
    if levels and "movement" in sets:
        combinations.append([*levels, "movement"])
    table = []
    for names in combinations:
        baseline = names == ["category"]
        columns = [sets[name] for name in (names if baseline else [*_base(sets), *names])]
        scores = pd.DataFrame(
            {
                name: [comparison.auc(model, data, columns) for data in splits]
                for name, model in comparison.classifiers(seed).items()
            }
        ).dropna()
        if len(scores):
            title = "category only" if baseline else " + ".join(names)
            table.append({"features": title, **scores.mean(), "sd of folds": scores.std().mean()})
    return pd.DataFrame(table).dropna(axis=1, how="all")


def _compare_dimensions(designs: dict[str, list[Split]], sets: Sets, seed: int) -> pd.DataFrame:
    forest, table = comparison.classifiers(seed)[FOREST], []
    for name in (name for name in sets if name.startswith("node2vec ")):
        columns = [sets[each] for each in [*_base(sets), name]]
        scores = {
            design: pd.Series(comparison.auc(forest, data, columns) for data in splits).mean()
            for design, splits in designs.items()
        }
        table.append({"dimensions": int(name.removeprefix("node2vec ")), **scores})
    return pd.DataFrame(table).dropna(axis=1, how="all")


def _describe_features(
    features: pd.DataFrame, labels: pd.Series, folds: list[Split], sets: Sets, seed: int
) -> tuple[dict[str, pd.DataFrame], dict[str, Figure]]:
    tables, figures = {}, {}
    features = features.loc[:, features.max() > features.min()]
    unnamed = {c for name in sets if name.startswith(("category", "node2vec")) for c in sets[name]}
    named = features[[column for column in features if column not in unnamed]]
    if not named.columns.empty:
        groups = {column: [column] for column in named}
        groups |= {name: sets[name] for name in ["category"] if name in sets}
        importance = comparison.permutation_importance(folds, groups, seed)
        tables["Permutation importance"] = importance
        figures["Permutation importance"] = plots.importance(importance)
    if len(named.columns) > 1:
        matrix = named.corr("spearman")
        tables["Feature correlations"] = matrix.reset_index(names="feature")
        figures["Feature correlations"] = plots.correlations(matrix)
        figures["PCA of the features"] = plots.pca(named.rank(pct=True).fillna(0.5), labels)
    vectors = features.filter(sets.get("node2vec", [])).dropna()
    if len(vectors) >= FOLDS and len(vectors.columns) > 1:
        figures["t-SNE of node2vec"] = plots.tsne(vectors, labels[vectors.index], seed)
    return tables, figures


def _audit_labels(
    latest: pd.DataFrame, monthly: pd.DataFrame | None
) -> tuple[dict[str, pd.DataFrame], dict[str, Figure]]:
    if monthly is not None and monthly.empty:
        monthly = None
    districts = audits.district_shares(latest)
    tables = {
        "Matched pairs": audits.matched_pairs(latest, monthly),
        "Labels by district": districts,
        "District correlations": audits.district_correlations(latest),
        "Chi-squared tests of the label": audits.independence_tests(latest),
    }
    figures = {}
    if monthly is not None and (groups := audits.matched_groups(latest)):
        figures["Matched pairs"] = plots.matched_slopes(groups, monthly)
    if not districts.empty:
        summary = districts["inequality"].describe()
        tables["District inequality"] = summary.rename_axis("statistic").reset_index()
        figures["District inequality"] = plots.inequality(districts)
    return tables, figures
