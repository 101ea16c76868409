"""Merchant vectors for a third party: renamed, defended, and attacked before they leave."""

import hmac
import os
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.stats import ortho_group
from sklearn.preprocessing import StandardScaler, normalize

from spendgraph.core.errors import NotEnoughData, UserError
from spendgraph.studies.merchants.leakage import attacks, edge_auc, label_auc

MIN_KEY_BYTES = 16
MIN_MERCHANTS = 50


class Defence(NamedTuple):
    dimensions: int
    erasing_rounds: int
    noise: float  # as a share of a vector's length

    def __str__(self) -> str:
        return "at most {} dimensions, {} rounds of erasing, noise {}".format(*self)


DEFENCES = [
    Defence(32, 10, 0.3),
    Defence(32, 20, 0.4),
    Defence(16, 30, 0.4),
    Defence(16, 80, 0.5),
    Defence(8, 150, 0.6),
    Defence(4, 300, 0.8),
]


class Export(NamedTuple):
    vectors: pd.DataFrame  # pseudonym, v0, v1, ...; ordered by pseudonym
    report: pd.DataFrame  # measure, model, before, after
    defence: Defence | None


def export_key(secret: str, recipient: str | None) -> bytes:
    """One for each recipient. With none named, a random one that is never kept."""
    return (
        hmac.digest(secret.encode(), f"recipient:{recipient}".encode(), "sha256")
        if recipient
        else os.urandom(32)
    )


def pseudonym(merchant_id: str, key: bytes) -> str:
    """The first 128 bits of HMAC-SHA256, in hex. Only the key's holder can link it to the id."""
    return hmac.digest(key, f"merchant:{merchant_id}".encode(), "sha256")[:16].hex()


def share_embeddings(
    vectors: np.ndarray,
    merchants: pd.DataFrame,
    graph: csr_array | None = None,
    *,
    key: bytes,
    min_customers: int,
    max_r2: float,
    seed: int,
) -> Export:
    """Apply the mildest defence under which no attacker recovers revenue or customers.

    Row i of `vectors`, of `merchants` (merchant_id, revenue, customers, and optionally label) and
    of `graph` is one merchant. Those with too few customers, no revenue or no vector are left out.
    """
    if len(key) < MIN_KEY_BYTES:
        raise UserError(f"The export key must be a secret of at least {MIN_KEY_BYTES} bytes.")
    sizes = merchants[["revenue", "customers"]].astype(float).reset_index(drop=True)
    has_vector = np.isfinite(vectors).all(axis=1) & vectors.any(axis=1)
    rows = np.flatnonzero(has_vector & (sizes > 0).all(axis=1) & (sizes.customers >= min_customers))
    if len(rows) < MIN_MERCHANTS:
        raise NotEnoughData(
            f"{len(rows)} merchants have a vector and at least {min_customers} customers. "
            f"Measuring what an export leaks takes {MIN_MERCHANTS}."
        )
    names = np.array([pseudonym(id_, key) for id_ in merchants["merchant_id"].iloc[rows]])
    rows, names = rows[np.argsort(names)], np.sort(names)
    original = vectors[rows].astype(float)
    secrets = np.log(sizes.iloc[rows]).add_prefix("log ")

    # Whoever could redraw the noise could subtract it, so it depends on the key.
    rng = np.random.default_rng(list(hmac.digest(key, f"noise:{seed}".encode(), "sha256")))
    before = list(attacks(original, secrets))
    shared, defence, after = original, None, before
    # Another attacker's folds and models will score a little differently from ours.
    ceiling = max_r2 - min(0.04, max_r2 / 2)
    stronger = iter(DEFENCES)
    while max_r2 < 1 and (worst := max(r2 for *_, r2 in after)) >= ceiling:
        if (defence := next(stronger, None)) is None:
            raise UserError(
                f"Nothing exported: the strongest defence still leaks merchant size with R² "
                f"{worst:.3f}, too near or over the limit of {max_r2}.\n"
                "Raise the limit, or the minimum number of customers."
            )
        shared = defend(original, secrets.to_numpy(), defence, rng)
        after = _attack_until(ceiling, shared, secrets)

    report = [
        (f"{secret} R²", model, old, new)
        for (model, secret, old), (*_, new) in zip(before, after, strict=True)
    ]
    if graph is not None:
        old, new = (edge_auc(version, graph, rows) for version in (original, shared))
        report.append(("edge AUC", "cosine", old, new))
    if "label" in merchants:
        labels = merchants["label"].iloc[rows]
        old, new = (label_auc(version, labels) for version in (original, shared))
        report.append(("label AUC", "random forest", old, new))
    exported = pd.DataFrame(shared).add_prefix("v")
    exported.insert(0, "pseudonym", names)
    measured = pd.DataFrame(report, columns=["measure", "model", "before", "after"]).dropna()
    return Export(exported, measured, defence)


def _attack_until(
    ceiling: float, vectors: np.ndarray, secrets: pd.DataFrame
) -> list[tuple[str, str, float]]:
    """The attacks' results, up to the first that succeeds."""
    results = []
    for result in attacks(vectors, secrets):
        results.append(result)
        if result[-1] >= ceiling:
            break
    return results


def defend(
    vectors: np.ndarray, secrets: np.ndarray, defence: Defence, rng: np.random.Generator
) -> np.ndarray:
    """Unit vectors on the leading principal axes, with secrets erased and noise added, turned."""
    directions = normalize(vectors - vectors.mean(axis=0))
    directions -= directions.mean(axis=0)
    axes = np.linalg.eigh(directions.T @ directions).eigenvectors[:, ::-1]
    points = normalize(directions @ axes[:, : defence.dimensions])
    secrets = StandardScaler().fit_transform(secrets)
    for _ in range(defence.erasing_rounds):
        points = _erase(points, secrets, rng)
    noise = rng.normal(scale=defence.noise / np.sqrt(points.shape[1]), size=points.shape)
    # On the same axes, two exports could be joined by their nearest vectors.
    return normalize(points + noise) @ ortho_group.rvs(points.shape[1], random_state=rng)


def _erase(points: np.ndarray, secrets: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Fit a smooth guess at the secrets, and nudge each point the way that makes the guess worse.

    The guess is a ridge regression on 256 random cosine waves, new each round. Unlike projecting
    out one direction, this also reaches a direction that differs from place to place.
    """
    n, waves, ridge, step = len(points), 256, 2.0, 0.05
    frequencies = rng.normal(size=(points.shape[1], waves)) * rng.choice([1, 2, 3], waves)
    phases = points @ frequencies + rng.uniform(0, 2 * np.pi, waves)
    basis = np.cos(phases)
    basis -= basis.mean(axis=0)
    fit = np.linalg.solve(basis.T @ basis / n + ridge * np.eye(waves), basis.T @ secrets / n)
    downhill = (np.sin(phases) * (secrets @ fit.T)) @ frequencies.T
    return normalize(points + step * downhill)
