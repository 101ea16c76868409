"""Which merchants are outlets of one chain, and an invented name for every brand."""

from itertools import product
from math import prod

import numpy as np
import pandas as pd
from numpy.random import Generator

from spendgraph.simulate.trades import EVERYDAY, TRADES

CHAINED = 0.45  # share of everyday merchants with premises
LARGEST_CHAIN = 150

# Starts and middles have fixed lengths, so different choices never spell the same word.
WORD_STARTS = (
    "Bal Bev Bor Bux Cad Cor Cul Dal Dem Dov Dur Fal Fen Fos Gal Gav Gor Hal Hem Hov Jan Jes Jor "
    "Kal Kes Kov Lan Lev Lom Luc Mal Mer Mon Mul Nav Nel Nor Pal Pem Pol Rad Ren Ros Rud Sab Sel "
    "Sor Sul Tal Tev Tor Tul Val Ver Vos Wal Wen Yar Zan Zel"
)
WORD_MIDDLES = "ab ad al am an ar av ed el em en er es ev id il im in is ob od ol om on or ul um ur"
WORD_ENDS = (
    "a ack ado aine ak ano ard ash by dale eau ek ell etti ez ford ian ic ick ini is ley man o off "
    "ois on os ova quist ski son stein ton u ura wick y"
)
ADJECTIVES = (
    "Bashful Brass Brisk Cobalt Crimson Crooked Dapper Dusty Eager Faded Frosty Gentle Gilded "
    "Hidden Humble Idle Indigo Jade Jolly Lofty Mellow Merry Misty Nimble Ochre Pewter Plucky "
    "Quiet Restless Roving Russet Scarlet Sleepy Spotted Sturdy Tawny Tidy Velvet Wistful Woolly"
)
THINGS = (
    "Acorn Anvil Badger Barrow Beacon Bobbin Canoe Compass Cricket Curlew Easel Ferret Finch Gable "
    "Gannet Gecko Hare Ibis Kestrel Ladle Lantern Lynx Magpie Mallet Marten Mitten Newt Oriole "
    "Paddle Pebble Plover Puffin Quince Radish Saddle Sparrow Spindle Stoat Tern Thimble Toad "
    "Trellis Turnip Vole Walrus Weasel Wombat Yak"
)


def with_brands(merchants: pd.DataFrame, rng: Generator) -> pd.DataFrame:
    """Add brand, chain_size (1 for an independent shop) and the name in the bank's records."""
    flagships, brand, sizes = np.unique(
        _flagships(merchants, rng), return_inverse=True, return_counts=True
    )
    names = np.array(_names(merchants["trade"].to_numpy()[flagships], rng), object)[brand]
    return merchants.assign(
        brand=names,
        chain_size=sizes[brand],
        name=np.where(sizes[brand] > 1, names + " " + merchants["street"], names),
    )


def _flagships(merchants: pd.DataFrame, rng: Generator) -> np.ndarray:
    """For each merchant, the position of one outlet that stands for its whole brand.

    A chain's outlets share a trade, and are alike in style and price. Most chains are small.
    """
    flagship = np.arange(len(merchants))
    eligible = (merchants["trade"] < len(EVERYDAY)) & ~merchants["online"]
    chained = merchants[eligible & (rng.random(len(merchants)) < CHAINED)]
    for _, outlets in chained.sort_values(["style", "ticket"]).groupby("trade"):
        sizes = np.minimum(2 + rng.zipf(1.8, len(outlets)), LARGEST_CHAIN)
        first = np.repeat(sizes.cumsum() - sizes, sizes)[: len(outlets)]
        flagship[outlets.index] = outlets.index[first]
    return flagship


def _names(trades: np.ndarray, rng: Generator) -> list[str]:
    """A name in each trade, such as Dovelski's Bakery or The Tawny Stoat. No stem is used twice."""
    count = len(trades)
    phrases = [" ".join(pair) for pair in product(ADJECTIVES.split(), THINGS.split())]
    phrases = rng.choice(phrases, min(count, len(phrases)) // 4, replace=False).tolist()
    stems = rng.permutation(phrases + _coined_words(count - len(phrases), rng))
    names = []
    for stem, trade, (form, choice) in zip(
        stems, trades, rng.integers(0, 60, (count, 2)), strict=True
    ):
        nouns = TRADES[trade].nouns.split()
        forms = (
            ("{} {}", "{} {}", "The {}")
            if " " in stem
            else ("{} {}", "{} {}", "{} {}", "{}'s {}", "{} & Co", "{}")
        )
        names.append(forms[form % len(forms)].format(stem, nouns[choice % len(nouns)]))
    return names


def _coined_words(count: int, rng: Generator) -> list[str]:
    """Distinct words like surnames. They get longer in a large city, so that few are alike."""
    parts = [WORD_STARTS.split(), WORD_MIDDLES.split(), WORD_ENDS.split()]
    while prod(map(len, parts)) < 20 * count:
        parts.insert(1, WORD_MIDDLES.split())
    shape = [len(part) for part in parts]
    choices = np.unravel_index(rng.choice(prod(shape), count, replace=False), shape)
    syllables = (np.array(part)[choice] for part, choice in zip(parts, choices, strict=True))
    return ["".join(word) for word in zip(*syllables, strict=True)]
