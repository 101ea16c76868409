"""Regression on binned columns, whose result is a sum of rules that lookup tables can score."""

from collections import defaultdict

import numpy as np

BINS = 32  # bin 0 holds missing values
FOLDS = 3
MAX_TREES = 150

# A value, for the rows whose bins satisfy every (column, low, high): low <= bin < high.
Rule = tuple[list[tuple[int, int, int]], float]


def bin_edges(column: np.ndarray) -> list[float]:
    known = column[np.isfinite(column)]
    edges = np.unique(known)
    if len(edges) >= BINS:
        edges = np.unique(np.quantile(known, np.arange(1, BINS) / (BINS - 1), method="lower"))
    return edges[:-1].tolist()


def to_bins(column: np.ndarray, edges: list[float]) -> np.ndarray:
    column = np.ascontiguousarray(column)
    bins = (column == column).astype(np.uint8)
    for edge in edges:  # for so few edges, this is quicker than a binary search
        bins += column > edge
    return bins.astype(np.intp)


def regress(
    bins: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    folds: np.ndarray,
    seed: int,
    leaf_rows: int,
) -> tuple[list[Rule], np.ndarray]:
    """Ridge, then boosted trees on what is left: the folds' mean, and out-of-fold predictions."""
    from sklearn.ensemble import HistGradientBoostingRegressor
    from sklearn.linear_model import BayesianRidge

    weight = weight / weight[weight > 0].mean()
    curves = np.array([_curves(column) for column in bins])
    basis = np.hstack([curve[column] for curve, column in zip(curves, bins, strict=True)])
    fits, gains = [], np.zeros(MAX_TREES + 1)
    for fold in range(FOLDS):
        train, test = (folds != fold) & (weight > 0), (folds == fold) & (weight > 0)
        ridge = BayesianRidge().fit(basis[train], y[train], weight[train])
        found: list[Rule] = [([], float(ridge.intercept_))]
        steps = np.einsum("cbk,ck->cb", curves, ridge.coef_.reshape(len(bins), -1))
        found += [([(c, b, b + 1)], float(v)) for (c, b), v in np.ndenumerate(steps) if v]
        left = y - ridge.predict(basis)
        trees = HistGradientBoostingRegressor(
            max_iter=MAX_TREES,
            max_depth=3,
            min_samples_leaf=leaf_rows,
            early_stopping=True,
            n_iter_no_change=10,
            random_state=seed,
        ).fit(
            bins.T[train],
            left[train],
            weight[train],
            X_val=bins.T[test],
            y_val=left[test],
            sample_weight_val=weight[test],
        )
        scores = trees.validation_score_
        gains += np.pad(scores, (0, len(gains) - len(scores)), "edge")
        fits.append((found, trees._predictors))
    merged, out_of_fold = defaultdict[tuple, float](float), np.empty(len(y))
    for fold, (found, predictors) in enumerate(fits):
        for (tree,) in predictors[: gains.argmax()]:  # the number of trees that suits all folds
            found += _leaves(tree.nodes, 0, [])
        out_of_fold[folds == fold] = RuleSum(found)(list(bins[:, folds == fold]))
        for box, value in found:
            merged[tuple(sorted(box))] += value / FOLDS
    return [(list(box), value) for box, value in merged.items()], out_of_fold


def _curves(bins: np.ndarray) -> np.ndarray:
    """For each bin: a line in the rank, a smaller (so more penalised) bend, and missingness."""
    missing, counts = np.arange(BINS) == 0, np.bincount(bins, minlength=BINS)
    shares = counts * ~missing / max(counts[1:].sum(), 1)
    rank = shares.cumsum() - shares / 2 - 0.5
    line = rank / max(np.sqrt(shares @ rank**2), 0.15) * ~missing
    bend = (line**2 - shares @ line**2) * ~missing * (np.count_nonzero(shares) > 2)
    return np.column_stack([line, bend / 2, missing])


def _leaves(nodes: np.ndarray, index: int, box: list[tuple[int, int, int]]) -> list[Rule]:
    node = nodes[index]
    if node["is_leaf"]:
        return [(box, float(node["value"]))]
    column, cut = int(node["feature_idx"]), int(node["num_threshold"]) + 1
    below = _leaves(nodes, node["left"], [*box, (column, 0, cut)])
    return below + _leaves(nodes, node["right"], [*box, (column, cut, BINS)])


class RuleSum:
    """Rules on the same columns share one lookup table, so a row costs no walk through trees."""

    def __init__(self, rules: list[Rule]) -> None:
        groups = defaultdict(list)
        for box, value in rules:
            groups[tuple(sorted({column for column, _, _ in box}))].append((box, value))
        self.tables = []
        for columns, group in sorted(groups.items()):
            cuts = {column: {0} for column in columns}
            for column, low, high in (bound for box, _ in group for bound in box):
                cuts[column] |= {low, high}
            cells = {
                c: np.searchsorted(sorted(cuts[c]), range(BINS + 1), "right") - 1 for c in cuts
            }
            table = np.zeros([len(cuts[column]) for column in columns])
            for box, value in group:
                spans = {column: slice(0, BINS + 1) for column in columns}
                for column, low, high in box:
                    span, cell = spans[column], cells[column]
                    spans[column] = slice(max(span.start, cell[low]), min(span.stop, cell[high]))
                table[tuple(spans.values())] += value
            strides = [stride // table.itemsize for stride in table.strides]
            offsets = {c: cells[c] * stride for c, stride in zip(columns, strides, strict=True)}
            self.tables.append((offsets, table.ravel()))

    def __call__(self, bins: list[np.ndarray]) -> np.ndarray:
        total = np.zeros(len(bins[0]))
        for offsets, table in self.tables:
            total += table.take(sum(offset.take(bins[c]) for c, offset in offsets.items()))
        return total
