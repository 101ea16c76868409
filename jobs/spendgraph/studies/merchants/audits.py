"""Do the labels mean what they say, and are they blind to place and wealth?

Each function takes one row per merchant. It returns an empty frame if its inputs are absent.
"""

import numpy as np
import pandas as pd
from scipy.stats import chi2_contingency, pearsonr

LABELS = ["poor", "medium", "well"]
MEASURES = ["revenue", "purchases", "customers"]
MONTHS = np.arange(1, 13)
MIN_MERCHANTS_PER_DISTRICT = 10


def quartile(values: pd.Series) -> pd.Series:
    """0 to 3, with equal values together; null stays null."""
    values = values.astype(float)
    return sum(values > edge for edge in values.quantile([0.25, 0.5, 0.75])) + 0 * values


def matched_groups(merchants: pd.DataFrame) -> list[tuple[pd.Series, pd.Series]]:
    """The ids of well and of poor merchants that began in the same MCC and size quartiles."""
    cells = [merchants["mcc"].fillna(""), *(quartile(merchants[name]) for name in MEASURES)]
    groups = [
        tuple(cell.loc[cell["label"] == label, "merchant_id"] for label in ("well", "poor"))
        for _, cell in merchants.groupby(cells)
    ]
    return [(well, poor) for well, poor in groups if len(well) and len(poor)]


def monthly_series(monthly: pd.DataFrame, ids: pd.Series, measure: str) -> pd.DataFrame:
    """Merchants by months 1 to 12. A month with no row is a month with no sales."""
    series = monthly.pivot(index="merchant_id", columns="month", values=measure)
    return series.astype(float).reindex(index=ids, columns=MONTHS).fillna(0)


def matched_pairs(merchants: pd.DataFrame, monthly: pd.DataFrame | None) -> pd.DataFrame:
    """Matched pairs, by how many of three 12-month slopes favour the well merchant (Eqs. 12-16)."""
    groups = matched_groups(merchants)
    if not groups:
        return pd.DataFrame()
    if monthly is None:
        return pd.DataFrame({"pairs": [sum(len(well) * len(poor) for well, poor in groups)]})

    # Least-squares slopes, but for a factor that they share. Cents are rounded, so that ties hold.
    ids, from_middle = merchants["merchant_id"], MONTHS - MONTHS.mean()
    slopes = pd.DataFrame({m: monthly_series(monthly, ids, m) @ from_middle for m in MEASURES})
    slopes = slopes.round(6)
    pairs = np.zeros(4, dtype=int)
    for well, poor in groups:
        rivals = slopes.loc[poor].to_numpy()
        for own in slopes.loc[well].to_numpy():
            pairs += np.bincount((own >= rivals).sum(axis=1), minlength=4)
    return pd.DataFrame({"slopes won": range(4), "pairs": pairs, "share": pairs / pairs.sum()})


def district_shares(merchants: pd.DataFrame) -> pd.DataFrame:
    """Per district: each label's share, and inequality = 3/4 * sum |share - 1/3| (Eq. 17)."""
    placed = _in_large_districts(merchants)
    if placed.empty:
        return pd.DataFrame()
    counts = pd.crosstab(placed["district"], placed["label"]).reindex(columns=LABELS, fill_value=0)
    shares = counts.div(counts.sum(axis=1), axis=0).rename_axis(columns=None)
    inequality = 0.75 * (shares - 1 / 3).abs().sum(axis=1)
    return shares.assign(merchants=counts.sum(axis=1), inequality=inequality).reset_index()


def district_correlations(merchants: pd.DataFrame) -> pd.DataFrame:
    """Pearson's r, over districts, of label shares and their ratios with population and income."""
    shares = district_shares(merchants)
    if shares.empty:
        return shares
    outcomes = shares.set_index("district")[LABELS]
    for top, bottom in [("well", "poor"), ("well", "medium"), ("medium", "poor")]:
        outcomes[f"{top} / {bottom}"] = outcomes[top] / outcomes[bottom].replace(0, np.nan)
    rows = []
    for trait in ("district_population", "district_income"):
        by_district = merchants[trait].astype(float).groupby(merchants["district"]).median()
        for name, outcome in outcomes.items():
            known = pd.concat([by_district, outcome], axis=1).dropna()
            if len(known) > 2 and (known.nunique() > 1).all():
                rows.append((name, trait, len(known), *pearsonr(*known.to_numpy().T)))
    return pd.DataFrame(rows, columns=["share", "against", "districts", "r", "p"])


def independence_tests(merchants: pd.DataFrame) -> pd.DataFrame:
    """Chi-squared tests of the label against district, and against customers' income quartile."""
    groupings = {
        "district": _in_large_districts(merchants)["district"],
        "quartile of mean income": quartile(merchants["income_mean"]),
        "quartile of median income": quartile(merchants["income_median"]),
    }
    rows = []
    for name, group in groupings.items():
        counts = pd.crosstab(group, merchants["label"])
        if min(counts.shape) > 1:
            test = chi2_contingency(counts)
            rows.append((name, counts.to_numpy().sum(), test.statistic, test.dof, test.pvalue))
    return pd.DataFrame(rows, columns=["against", "merchants", "chi-squared", "degrees", "p"])


def _in_large_districts(merchants: pd.DataFrame) -> pd.DataFrame:
    sizes = merchants["district"].value_counts()
    return merchants[merchants["district"].isin(sizes.index[sizes >= MIN_MERCHANTS_PER_DISTRICT])]
