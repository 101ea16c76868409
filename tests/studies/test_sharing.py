import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import KFold, cross_val_score

from benchmarks.istanbul import read_istanbul
from benchmarks.merchant_graphs import toronto_graph
from public_data import public_data
from spendgraph.core.errors import NotEnoughData, UserError
from spendgraph.kernels.node2vec import node2vec
from spendgraph.studies.merchants import sharing
from spendgraph.studies.merchants.leakage import attacks
from spendgraph.studies.merchants.sharing import export_key, pseudonym, share_embeddings

KEY = b"sixteen byte key"
SETTINGS = {"key": KEY, "min_customers": 5, "max_r2": 0.1, "seed": 0}


def leaky(n=120):
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(n, 4))
    merchants = pd.DataFrame(
        {
            "merchant_id": [f"m{i}" for i in range(n)],
            "revenue": np.exp(8 + vectors[:, 0]),
            "customers": np.exp(5 + vectors[:, 1]).round(),
        }
    )
    return vectors, merchants


def outside_attack(export, merchants):
    """The best R² of models that the export never faced."""
    known = merchants.set_index(merchants["merchant_id"].map(lambda id_: pseudonym(id_, KEY)))
    vectors = export.vectors.set_index("pseudonym")
    return max(
        cross_val_score(
            model, vectors, np.log(known.loc[vectors.index, secret]), cv=KFold(3)
        ).mean()
        for model in (RidgeCV(), RandomForestRegressor(20, min_samples_leaf=10, random_state=1))
        for secret in ("revenue", "customers")
    )


def test_pseudonyms_depend_on_the_id_and_the_key():
    assert len({pseudonym("a", KEY), pseudonym("b", KEY), pseudonym("a", KEY[::-1])}) == 3


def test_exports_share_a_key_only_for_one_recipient():
    keys = [export_key("secret", name) for name in ("acme", "acme", "other", None, None)]
    assert keys[0] == keys[1] and len(set(keys)) == 4 and b"secret" not in keys


def test_the_export_is_defended_and_ignores_row_order():
    vectors, merchants = leaky()
    export = share_embeddings(vectors, merchants, **SETTINGS)
    backwards = share_embeddings(vectors[::-1], merchants[::-1], **SETTINGS)
    pd.testing.assert_frame_equal(export.vectors, backwards.vectors)
    assert list(export.vectors) == ["pseudonym", "v0", "v1", "v2", "v3"]
    assert export.vectors["pseudonym"].is_monotonic_increasing
    assert export.report["before"].max() > 0.99
    assert export.report["after"].max() < 0.1
    assert outside_attack(export, merchants) < 0.1


def test_small_and_unplaced_merchants_are_left_out_and_a_limit_of_one_defends_nothing():
    vectors, merchants = leaky(60)
    merchants.loc[0, "customers"], merchants.loc[1, "revenue"], vectors[2] = 4, None, 0
    export = share_embeddings(vectors, merchants.assign(label=None), **SETTINGS | {"max_r2": 1})
    shared = export.vectors.set_index("pseudonym")
    assert set(shared.index) == {pseudonym(f"m{i}", KEY) for i in range(3, 60)}
    np.testing.assert_array_equal(shared.loc[pseudonym("m7", KEY)], vectors[7])
    assert export.defence is None


def test_it_refuses_when_no_defence_is_enough(monkeypatch):
    monkeypatch.setattr(sharing, "DEFENCES", [sharing.Defence(4, 0, 0.1)])
    with pytest.raises(UserError, match="Nothing exported"):
        share_embeddings(*leaky(60), **SETTINGS)


def test_it_refuses_a_short_key_and_too_few_merchants():
    with pytest.raises(UserError, match="16 bytes"):
        share_embeddings(*leaky(), **SETTINGS | {"key": b"1234"})
    for n in (0, 20):
        with pytest.raises(NotEnoughData):
            share_embeddings(*leaky(n), **SETTINGS)


def test_attackers_read_a_vectors_length():
    vectors, _ = leaky()
    secrets = pd.DataFrame({"length": np.linalg.norm(vectors, axis=1)})
    assert next(attacks(vectors, secrets))[-1] > 0.99


def test_toronto_is_private_and_still_predicts_edges():
    graph, merchants = toronto_graph(public_data("toronto/transactions.parquet"))
    vectors = node2vec(
        graph, dimensions=128, p=1.3, q=1.2, walks=10, walk_length=80, window=10, seed=0
    )
    export = share_embeddings(vectors, merchants, graph, **SETTINGS)
    assert outside_attack(export, merchants) < 0.1
    assert export.report.set_index("measure").loc["edge AUC", "after"] >= 0.7


@pytest.mark.drill
def test_istanbul_is_private():
    merchants, vectors = read_istanbul(public_data("istanbul"))
    export = share_embeddings(vectors, merchants, **SETTINGS)
    assert outside_attack(export, merchants) < 0.1
