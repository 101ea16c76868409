"""Different names of one brand: branches of a chain, and abbreviations."""

from collections import Counter, defaultdict

import numpy as np
import pandas as pd

from spendgraph.kernels.identity.behaviour import commonest, shared_customers, ticket_ratio
from spendgraph.kernels.identity.spelling import abbreviates

MAX_ROOT_WORDS = 3
MAX_BLOCK = 40
_VOWELS = frozenset("aeiou")
MANY_NAMES = 30


def chain_links(names: pd.DataFrame) -> pd.DataFrame:
    """Links from each branch (`at`) to its chain's `first`, and whether they are `sure`.

    A chain's names share a root of a few leading words. A name that is surely in the chain of a
    short root is not tried with longer ones.
    """
    words = [stem.split() for stem in names.stem]
    # Places and words such as "store" follow many different first words.
    follows = Counter(word for _, word in {(w[0], word) for w in words for word in w[1:]})
    free = np.ones(len(names), bool)
    links = []
    for depth in range(1, MAX_ROOT_WORDS + 1):
        at = [i for i in np.flatnonzero(free) if len(words[i]) >= depth]
        roots = [" ".join(words[i][:depth]) for i in at]
        table = names.iloc[at].assign(at=np.array(at, int), root=np.array(roots, object))
        table = table[table.root.duplicated(keep=False) & table.root.map(_can_be_root).astype(bool)]
        shared = set(table.root)
        phrases = (" ".join(w[i : i + depth]) for w in words for i in range(1, len(w) - depth + 1))
        inside = Counter(phrase for phrase in phrases if phrase in shared)
        tails = [words[i][depth:] for i in table["at"]]
        table["inside"] = np.array([inside[root] for root in table.root], int)
        table["bare"] = np.array([not tail for tail in tails], bool)
        table["plain"] = np.array([not tail or follows[tail[0]] > 2 for tail in tails], bool)
        branches = _branches(table, depth, names.legal.mean())
        free[branches["at"][branches.sure]] = False
        links.append(
            branches.assign(first=branches.groupby(["root", "sure"])["at"].transform("first"))
        )
        links.append(
            branches.assign(first=branches.groupby("root")["at"].transform("first"), sure=False)
        )
    return pd.concat(links)[["at", "first", "root", "sure"]]


def _can_be_root(root: str) -> bool:
    return len(root) > 2 and not root.split()[0].isdecimal()


def _branches(table: pd.DataFrame, depth: int, usual_legal: float) -> pd.DataFrame:
    """The names whose root behaves as a brand's name, and not as common words."""
    roots = pd.factorize(table.root)[0]

    def total(values: pd.Series) -> np.ndarray:
        return np.bincount(roots, values.to_numpy(float))[roots]

    size = np.bincount(roots)[roots]
    trade = commonest(roots, table.trade.to_numpy(), 1 + table.bare.to_numpy()).reindex(roots)
    fits = (table.trade == trade.to_numpy()) | table.trade.isna()
    leads = size / (size + table.inside)
    pure, plain, bare = total(fits) / size, total(table.plain) / size, total(table.bare) > 0
    # Several names with a legal form are several firms. Small roots lean on the overall share.
    firms = (total(table.legal) + 3 * usual_legal) / (size + 3) >= 0.25
    # The root alone is a busy merchant's whole name, so longer names in its trade are its own.
    stores = total(table.bare * table.numbers) >= np.maximum(3, size / 3)
    busy = total(table.bare * table.purchases) >= np.maximum(50, total(table.purchases) / 10)
    established = (stores | busy) & (leads >= 0.6)
    telling = (size >= 3) | bare | (depth > 1)
    namelike = ((leads >= 0.85) & telling) | (bare & (leads >= 0.6) & (plain >= 0.5))
    # A word that starts very many names is mostly a trade, such as FARMACIA, unless it is all but
    # never used otherwise, and places or store numbers follow it.
    branchlike = (plain >= 0.6) | (total(table.numbers > 0) >= size / 2)
    modest = (size <= MANY_NAMES) | (branchlike & (leads >= 0.95))
    chain = established | (namelike & modest & (pure >= 0.6) & ~firms)
    evidence = established | (
        (leads >= 0.8) & (bare | (depth > 1) | (size >= np.where(plain >= 0.5, 4, 6)))
    )
    branches = table.assign(sure=table.trade.notna() & evidence)
    return branches[chain & (fits | (established & stores & (depth > 1)))]


def abbreviation_links(brands: pd.DataFrame) -> np.ndarray:
    """Short and full names that behave alike, such as BRDWY MKTP and BROADWAY."""
    busy = brands[(brands.purchases >= 5) & brands.trade.notna()]
    blocks = defaultdict(list)
    for at, stem, trade in busy.sort_values("purchases", ascending=False, kind="stable")[
        ["stem", "trade"]
    ].itertuples():
        blocks[trade, stem[0]].append((at, stem))
    found = [
        (one, other, explained)
        for block in blocks.values()
        for one, stem in block[:MAX_BLOCK]
        if _VOWELS.isdisjoint(stem.split()[0][1:])
        for other, name in block[: MAX_BLOCK * 10]
        if (explained := words_explained(stem, name))
    ]
    one, other, explained = np.array(found, int).reshape(-1, 3).T
    alike = (explained > 1) | (shared_customers(brands, one, other) > 0)
    return np.column_stack([one, other])[alike & (ticket_ratio(brands, one, other) < 3)]


def words_explained(stem: str, name: str) -> int:
    """How many leading words of `stem` spell out all of `name`, with the first abbreviated."""
    first, *rest = stem.split()
    key = name.replace(" ", "")
    if not _VOWELS.isdisjoint(first[1:]):
        return 0
    for count in range(min(len(rest), 2), -1, -1):
        ending = "".join(rest[:count])
        word = key.removesuffix(ending)
        contracted = abbreviates(first, word) and first[-1] == word[-1]
        if (
            key.endswith(ending)
            and contracted
            and len(word) <= 3 * len(first)
            and not word.startswith(first)
        ):
            return count + 1 if count or len(first) >= 4 else 0
    return 0
