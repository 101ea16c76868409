"""The forests on real data, out of time: python -m benchmarks.accuracy [MODEL...]

Each figure comes from the product's own tables, judged on what happened afterwards.
"""

import contextlib
import io
import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from deltalake import DeltaTable
from sklearn.metrics import roc_auc_score

from benchmarks import toronto
from examples import complete_journey
from spendgraph.cli import main as spendgraph
from spendgraph.core import mcc
from spendgraph.core.cadence import month_end
from spendgraph.core.metrics import calibration_error, rmse
from spendgraph.customers.model import KNOTS, LikelihoodModel
from spendgraph.settings import load
from tests import oracles

BUILD = Path("build/accuracy")
PAPER_FEATURES = '[performance]\nfeatures = ["merchant", "revenue", "customer", "network"]\n'
AS_TYPED = "[identity]\nmatch_names = false\n"
DATES = {
    "toronto": ["2018-06-30", "2018-12-31", "2019-06-30"],
    "complete_journey": ["2017-09-30", "2017-10-31", "2017-11-30"],
}


def project(name, more="", variant=""):
    folder = BUILD / variant / name
    folder.mkdir(parents=True, exist_ok=True)
    if name == "toronto":
        data = Path(os.environ["SPENDGRAPH_TEST_DATA"]).resolve()
        (folder / "spendgraph.toml").write_text(
            f'warehouse = "warehouse"\n{toronto.SETTINGS.format(data=data)}{more}'
        )
    else:
        complete_journey.write(folder)
    return folder


def run(folder, job, as_of):
    with contextlib.redirect_stdout(io.StringIO()):
        assert not spendgraph(
            ["run", job, "--date", str(as_of), "--config", str(folder / "spendgraph.toml")]
        )


def read(folder, table, as_of=None):
    rows = DeltaTable(folder / "warehouse" / table).to_pyarrow_dataset().to_table().to_pandas()
    return rows[rows["as_of"].astype(str) == str(as_of)] if as_of else rows


def likelihood(folder, as_of):
    """On the 15 commonest categories; calibration is among those who have bought in them."""
    run(folder, "profiles", as_of)
    marketing, pair = load(folder / "spendgraph.toml").marketing, ["customer_id", "category"]
    sales = read(folder, "purchases").query("amount > 0")
    sales = sales[
        ~sales["mcc"].isin(mcc.expand(marketing.sensitive_mccs))
        & ~sales["category"].isin(marketing.sensitive_categories or [])
    ]
    known = read(folder, "merchant_catalogue", as_of).set_index("merchant_id")["category"]
    outlets = read(folder, "merchant_identities", as_of).set_index("merchant_id")["outlet_id"]
    sales["category"] = sales["merchant_id"].map(outlets).map(known).fillna(sales["category"])
    sales["ago"] = (pd.Timestamp(as_of) - pd.to_datetime(sales["date"])).dt.days
    past, later = sales[sales["ago"].between(0, 364)], sales[sales["ago"] < 0]
    whole_months = min(12, (past["ago"].max() + 1) // 30)
    months = (
        (past["ago"] // 30)
        .where(lambda month: month < whole_months)
        .groupby([past[c] for c in pair])
        .nunique()
    )

    rows = read(folder, "purchase_likelihood", as_of).join(
        (months / whole_months).rename("baseline"), on=pair
    )
    rows = rows.join(-later.groupby(pair)["ago"].max().rename("wait"), on=pair)
    rows = rows[rows["category"].isin(past["category"].value_counts().index[:15])]
    bought, buyers = rows["wait"] <= 30, rows.dropna(subset="baseline")
    figures = {
        "rmse_gain": 1 - rmse(bought, rows["likelihood"]) / rmse(bought, rows["baseline"].fillna(0))
    }
    model = LikelihoodModel.model_validate_json(
        read(folder, "likelihood_models", as_of)["body"].iloc[0]
    )
    for days in (30, 90):
        if days <= -later["ago"].min():
            chance = np.interp(np.sqrt(buyers["likelihood"]), np.sqrt(KNOTS), model.curve(days))
            figures[f"calibration_{days}"] = calibration_error(
                (buyers["wait"] <= days).to_numpy(), chance
            )
    return figures


def performance(folder, as_of):
    known_on = month_end(pd.Timestamp(as_of).date(), -6)
    run(folder, "merchant_performance", as_of)
    run(folder, "merchant_labels", known_on)
    rows = read(folder, "merchant_performance", as_of).merge(
        read(folder, "merchant_labels", known_on), on="merchant_id"
    )
    return {
        "model": rows["model"].iloc[0],
        "auc": roc_auc_score(
            rows["label"], rows[["p_medium", "p_poor", "p_well"]], multi_class="ovr"
        ),
    }


def watchlist(folder, as_of):
    """What happened is worked out from the purchases, without the product's code."""
    run(folder, "merchant_watchlist", as_of)
    truth = oracles.declines(read(folder, "purchases"), as_of, per_month=2)
    rows = read(folder, "merchant_watchlist", as_of).set_index("merchant_id")
    assert set(rows.index) == set(truth.index)
    declined, chance = truth["declined"].to_numpy(), rows["p_decline"][truth.index].to_numpy()
    return {
        "model": rows["model"].iloc[0],
        "outlets": len(truth),
        "declined": declined.mean(),
        "auc": roc_auc_score(declined, chance),
        "simple_rule": roc_auc_score(declined, truth["rule"]),
        "calibration_error": calibration_error(declined, chance),
    }


def show(title, measure, folder):
    table = pd.DataFrame(
        [measure(folder, as_of) for as_of in DATES[folder.name]], DATES[folder.name]
    )
    table.loc["mean"] = table.mean(numeric_only=True)
    print(f"\n{title}\n{table.round(4).to_string()}", flush=True)


if __name__ == "__main__":
    wanted = sys.argv[1:] or ["likelihood", "performance", "watchlist"]
    if "likelihood" in wanted:
        for name in DATES:
            show(f"Purchase likelihood on {name}", likelihood, project(name))
    if "performance" in wanted:
        show("Merchant performance on toronto", performance, project("toronto"))
        show("The same, with the paper's features", performance, project("toronto", PAPER_FEATURES))
    if "watchlist" in wanted:
        show("Watchlist on toronto, ids as typed", watchlist, project("toronto", AS_TYPED, "typed"))
