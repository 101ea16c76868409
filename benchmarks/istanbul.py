"""The paper's results on its authors' own merchants: python -m benchmarks.istanbul"""

import os
from pathlib import Path

import numpy as np
import pandas as pd

from spendgraph.studies.merchants.evaluation import evaluate_performance

NAMES = {
    "district_id": "district",
    "period_revenue": "revenue",
    "period_transaction_count": "purchases",
    "period_distinct_customers": "customers",
    "merchant_district_population": "district_population",
    "merchant_district_mean_household_income": "district_income",
    "customer_income_mean": "income_mean",
    "customer_income_median": "income_median",
}
# Listed by name, since the file also holds the outcomes that the label is made from.
FEATURE_SETS = {
    "merchant": ["POI_count", "POI_diversity", "district_population", "district_income"],
    "revenue": ["revenue", "purchases", "customers"],
    "customer": [
        *("customer_age_mean", "customer_age_median", "income_mean", "income_median"),
        *("customer_gender_entropy", "customer_job_type_entropy"),
        *("customer_education_entropy", "customer_marital_status_entropy"),
        *("number_of_customer_home_districts", "customer_home_district_entropy"),
        *("number_of_customer_work_districts", "customer_work_district_entropy"),
    ],
    "network": [
        *("degree_centrality", "betweenness_centrality", "closeness_centrality"),
        *("eigenvector__centrality", "merchant_ego_net_mcc_entropy"),
        "merchant_ego_net_geo_entropy",
    ],
}


def read_istanbul(folder: Path) -> tuple[pd.DataFrame, np.ndarray]:
    """The merchants under our column names, and their node2vec vectors in the same order."""
    merchants = pd.read_csv(folder / "merchants.csv", dtype={"mcc": str}).rename(columns=NAMES)
    merchants["label"] = merchants["performance_label"].map(
        {"poorly-performing": "poor", "medium-performing": "medium", "well-performing": "well"}
    )
    merchants["as_of"] = "2014-12-31"
    vectors = pd.read_csv(folder / "node2vec.csv", index_col="merchant_id").filter(regex=r"^\d+$")
    return merchants, vectors.loc[merchants["merchant_id"]].to_numpy()


def main() -> None:
    merchants, vectors = read_istanbul(Path(os.environ["SPENDGRAPH_TEST_DATA"], "istanbul"))
    embeddings = merchants[["as_of", "merchant_id"]].assign(embedding=list(vectors))
    tables, figures = evaluate_performance(merchants, FEATURE_SETS, {128: embeddings})
    for title, table in tables.items():
        print(f"\n{title}\n{table.round(3).to_string(index=False)}")
    folder = Path("build", "istanbul")
    folder.mkdir(parents=True, exist_ok=True)
    for title, figure in figures.items():
        figure.savefig(folder / f"{title}.png")
    print(f"\nFigures are in {folder}")


if __name__ == "__main__":
    main()
