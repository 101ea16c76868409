import numpy as np
import pandas as pd
import pytest
from pyspark.ml.classification import RandomForestClassifier
from pyspark.ml.regression import RandomForestRegressor

from public_data import public_data
from spendgraph import tables
from spendgraph.core import metrics, training
from spendgraph.core.blocks import Blocks
from spendgraph.core.examples import Examples
from spendgraph.core.frames import local_frame
from spendgraph.kernels import archive
from spendgraph.merchants.labels import labelled
from spendgraph.runtime.checks import BrokenRule, check


def examples_of(spark, rows, indexed):
    blocks = Blocks.by("example", rows=local_frame(spark, rows))
    return Examples.of(blocks, lambda rows: rows.to_pandas(), indexed)


def test_the_driver_holds_an_index_and_chosen_examples_come_in_its_order(spark):
    rows = pd.DataFrame({"example": list("dbca"), "day": [4, 2, 3, 1], "x": [None, 20, 30, 10]})
    found = examples_of(spark, rows.assign(blank=np.nan), ["day"])
    assert found.index.to_dict("list") == {"example": list("abcd"), "day": [1, 2, 3, 4]}
    assert found.columns == ["example", "day", "x"]
    assert found.apply(found.index.iloc[[2, 0]], lambda own: own["x"].tolist()) == [30, 10]


@pytest.mark.parametrize("classes", [0, 3])
def test_the_stored_forest_predicts_what_spark_does(spark, classes):
    rng = np.random.default_rng(0)
    features = pd.DataFrame(rng.normal(size=(400, 4)), columns=list("abcd"))
    labels = np.digitize(features["a"] * features["b"] + rng.normal(0, 0.3, 400), [-0.3, 0.3])
    found = examples_of(spark, features.assign(example=range(400), label=labels), ["label"])
    rows = training.training_rows(found, found.index, list(features))
    model = (RandomForestClassifier if classes else RandomForestRegressor)(numTrees=5, seed=1).fit(
        rows
    )
    scored = model.transform(rows).orderBy("row").collect()
    expected = [list(row.probability) if classes else [row.prediction] for row in scored]
    forest = training.as_arrays(spark, model, list(features), classes)
    stored = archive.load(archive.dump(forest), type(forest))
    np.testing.assert_allclose(stored.predict(features.to_numpy()), expected, atol=1e-12)


def test_auc_is_scikit_learns():
    from sklearn.metrics import roc_auc_score

    rng = np.random.default_rng(0)
    happened, chance = rng.random(200) < 0.3, rng.random(200).round(1)
    assert metrics.auc(happened, chance) == pytest.approx(roc_auc_score(happened, chance))


def test_istanbul_labels_reproduce(spark):
    shops = pd.read_csv(public_data("istanbul/merchants.csv"))
    names = {
        "mcc": "peers",
        "transaction_change": "purchases_change",
        "customer_change": "customers_change",
    }
    changes = shops.rename(columns=names).assign(as_of=1)
    columns = ["as_of", "revenue_change", "performance_label", *names.values()]
    found = labelled(spark.createDataFrame(changes[columns])).toPandas()
    agree = [
        theirs.startswith(ours)
        for ours, theirs in zip(found["label"], found["performance_label"], strict=True)
    ]
    assert (len(agree), sum(agree)) == (1977, 1968)


@pytest.mark.parametrize(
    ("rows", "rule"),
    [("('a', 'b', 1), ('a', 'b', 2)", "one row for each"), ("('b', 'a', 1)", "src < dst")],
)
def test_rows_that_break_a_rule_are_not_written(spark, rows, rule):
    edges = spark.sql(
        f"SELECT DATE '2024-01-31' AS as_of, * FROM VALUES {rows} t(src, dst, shared_customers)"
    )
    with pytest.raises(BrokenRule, match=rule):
        check(edges, tables.MERCHANT_EDGES)
