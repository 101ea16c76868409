"""Towns at the ends of names, learnt from the names themselves."""

from collections import Counter, defaultdict

import pandas as pd

from spendgraph.kernels.identity.descriptors import fold

MIN_TRADES = 4
CUT_AT = 21  # card networks allow 22 to 25 characters


def without_places(titles: list[str], texts: list[str], names: pd.DataFrame) -> list[str]:
    """Each title less the places that end it, unless it would then be common words or taken.

    A place ends names in many trades, whereas a word such as "bakery" keeps to one. Where the
    descriptor (`texts`) fills its field, the start of a place counts too. A title that does not
    end its descriptor stands before a number or a branch's name, and is left whole.
    """
    endings = defaultdict(list)
    for stem, trade in names[["stem", "trade"]].dropna().itertuples(index=False):
        start, _, last = stem.rpartition(" ")
        if start:
            endings[last].append(trade)
    enough = max(MIN_TRADES, names.trade.nunique() / 8)
    places = {word for word, trades in endings.items() if _is_varied(trades, enough)}
    starts = {place[:length] for place in places for length in range(1, len(place))}
    shortened = []
    for title, text in zip(titles, texts, strict=True):
        words = title.split()
        at_end = len(words) > 1 and fold(text).rstrip().endswith(f" {words[-1]}")
        if at_end and len(text) >= CUT_AT and words[-1] in starts:
            words.pop()
        while at_end and len(words) > 1 and words[-1] in places:
            words.pop()
        is_common = len(words) == 1 and (len(words[0]) < 5 or words[0] in endings)
        shortened.append(title if is_common else " ".join(words))
    uses = Counter(shortened)
    return [short if uses[short] == 1 else t for short, t in zip(shortened, titles, strict=True)]


def _is_varied(trades: list[float], enough: float) -> bool:
    if len(trades) < enough:
        return False
    counts = Counter(trades)
    return len(counts) >= enough and max(counts.values()) <= len(trades) / 2
