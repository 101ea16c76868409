"""Grouping names into brands."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from spendgraph.kernels.identity.behaviour import commonest, pooled
from spendgraph.kernels.identity.chains import (
    MAX_BLOCK,
    abbreviation_links,
    chain_links,
    words_explained,
)
from spendgraph.kernels.identity.columns import CONFIDENT
from spendgraph.kernels.identity.descriptors import stem_of
from spendgraph.kernels.identity.spelling import as_arrow, spelling_links, word_weights

CONFIDENCE = {
    "name": 1.0,
    "spelling": 0.95,
    "list": 0.9,
    "chain": 0.9,
    "abbreviation": 0.85,
    "succession": 0.85,
    "resemblance": 0.6,
}


def components(count: int, *links: np.ndarray) -> np.ndarray:
    one, other = np.concatenate(links).T.astype(int)
    graph = coo_array((np.ones(len(one), bool), (one, other)), shape=(count, count))
    return connected_components(graph, directed=False)[1]


def heaviest(names: pd.DataFrame, groups: np.ndarray) -> np.ndarray:
    """The position of the name with most purchases in each group, numbered from 0."""
    order = np.lexsort((-names.descriptors, -names.purchases, groups))
    return order[np.unique(groups[order], return_index=True)[1]]


def group_names(
    names: pd.DataFrame, abbreviations: np.ndarray, renames: np.ndarray
) -> pd.DataFrame:
    """For each name: its `spelling` and `group`, the group's `title`, and the name's `basis`.

    The basis is the weakest kind of link that is needed to reach the group's main name.
    """
    count, stems = len(names), names.stem.to_numpy()
    links = {
        "spelling": spelling_links(
            stems, names.trade.to_numpy(), word_weights(stems, as_arrow(stems))
        )
    }
    spelling = components(count, *links.values())
    main = heaviest(names, spelling)
    totals = names.groupby(spelling).agg({"legal": "max", "numbers": "sum"})
    chains = chain_links(pooled(names, spelling).join(totals).assign(stem=stems[main]))
    branches = main[chains[["at", "first"]].to_numpy(int)]
    sure = chains.sure.to_numpy(bool)
    links["chain"] = branches[sure]

    # A chain is named by the leading words that nearly all its branches share.
    titles = stems.copy()
    for chosen in (~sure, sure):
        members = defaultdict(list)
        for at, root in zip(branches[chosen, 0], chains.root[chosen], strict=True):
            members[root].append(at)
        for each in reversed(members.values()):
            if len(each) > 1:
                titles[each] = _shared_start(stems[each])
    titles = titles[main][spelling]
    chain = components(count, *links.values())
    main = heaviest(names, chain)
    short = abbreviation_links(pooled(names, chain).assign(stem=titles[main]))
    short = np.unique(
        np.concatenate([short, chain[abbreviations], chain[abbreviations[:, ::-1]]]), axis=0
    )
    links |= {"abbreviation": main[short], "succession": renames, "resemblance": branches[~sure]}

    group = components(count, *links.values())
    anchor = heaviest(names, group)[group]
    for brief, full in main[short]:
        if words_explained(titles[brief], titles[full]):
            titles[brief] = titles[full] = _spelt_out(titles[brief], titles[full])
    basis = np.full(count, "name", object)
    placed = anchor == np.arange(count)
    for strongest, kind in enumerate(links, 1):
        reach = components(count, *list(links.values())[:strongest])
        reached = reach == reach[anchor]
        basis[reached & ~placed] = kind
        placed |= reached
    return pd.DataFrame(
        {"spelling": spelling, "group": group, "title": titles[anchor], "basis": basis}
    )


def _shared_start(stems: np.ndarray) -> str:
    starts = Counter(
        " ".join(words[:n]) for words in map(str.split, stems) for n in range(1, len(words) + 1)
    )
    return max((start for start, count in starts.items() if count > 0.8 * len(stems)), key=len)


def _spelt_out(brief: str, full: str) -> str:
    """`canadian tire`, from `cdn tire store` and `canadiantire`."""
    ending = brief.split()[1 : words_explained(brief, full)]
    return " ".join([full.replace(" ", "").removesuffix("".join(ending)), *ending])


def leading_keys(stem: str) -> Iterator[str]:
    """The stem's first words without spaces, from all of them down to one."""
    words = stem.split()
    return ("".join(words[:count]) for count in range(len(words), 0, -1))


def follow_known(
    names: pd.DataFrame, grouped: pd.DataFrame, known: Mapping[str, str]
) -> pd.DataFrame:
    """Add `known`: the name from `known` that a stem starts with, or else that its group has."""
    by_initial = defaultdict(list)
    for key, name in known.items():
        if len(words := stem_of(name).split()) > 1:
            by_initial[key[0], words[1]].append(key)

    def known_key(stem: str) -> str | None:
        words = stem.split()
        abbreviated = by_initial.get((stem[0], words[1]), []) if len(words) > 1 else []
        return next((key for key in leading_keys(stem) if key in known), None) or next(
            (key for key in abbreviated[:MAX_BLOCK] if words_explained(stem, key) > 1), None
        )

    keys = pd.Series([known_key(stem) for stem in names.stem], dtype=object)
    weights = names.purchases.to_numpy(float) + 0.01
    exact = keys == names.key
    trade = keys.map(
        commonest(keys.to_numpy(), names.trade.to_numpy(), weights * np.where(exact, 1e9, 1))
    )
    keys = keys.where(exact | (names.trade == trade) | names.trade.isna())
    several_words = keys.map(known).astype(object).str.contains(" ", na=False)
    # One word is little to go on: a listed Delta says nothing of a lone DELTA PLUMBING.
    supported = names.trade.notna() & (names.descriptors.groupby(keys).transform("sum") > 2)
    basis = np.select([exact, several_words | supported], ["name", "list"], "resemblance")
    firm = (grouped.basis.map(CONFIDENCE) >= CONFIDENT) & (basis != "resemblance")
    of_group = grouped.group.map(
        commonest(grouped.group.to_numpy(), keys.where(firm).to_numpy(), weights)
    )
    return grouped.assign(
        known=keys.where(keys.notna(), of_group).map(known),
        basis=np.where(
            keys.notna(),
            basis,
            grouped.basis.mask(of_group.notna() & (grouped.basis == "name"), "list"),
        ),
    )
