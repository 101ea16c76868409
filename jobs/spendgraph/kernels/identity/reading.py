"""Reading descriptors with all the others in view, which settles what one alone leaves open."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from spendgraph.kernels.identity import descriptors
from spendgraph.kernels.identity.spelling import as_arrow, is_in, word_counts

_NUMBERED = r"^\d+\W"
PARSED = ["processor", "stem", "store", "legal"]


def read(rows: pd.DataFrame, due: np.ndarray, known: Mapping[str, str]) -> pd.DataFrame:
    """The PARSED columns of the rows that are due. They are null for an opaque id."""
    named = rows.name[due].notna()
    texts = rows.name[due].where(named, rows.merchant_id[due])
    starred = [each for each in zip(texts, rows.trade[due], strict=True) if "*" in each[0]]
    processors = descriptors.learn_processors(sorted(starred, key=str))
    # A prefix that earlier descriptors have shown before several sellers stays a processor.
    sellers = rows.stem.groupby(rows.processor).nunique()
    processors.update(sellers.index[sellers >= descriptors.MIN_SELLERS])

    codes, distinct = pd.factorize(texts)
    found = [descriptors.parse(text, processors) for text in distinct.tolist()]
    parsed = pd.DataFrame(found, columns=PARSED, dtype=object)
    parsed = parsed.take(codes).set_index(texts.index)

    opaque = ~named & texts.map(descriptors.is_key)
    # Few names start with a number. If most ids do, they are compound keys such as 367 DELI.
    numbered = ~named & pc.match_substring_regex(as_arrow(texts), _NUMBERED).to_numpy(False)
    if numbered.any():
        everywhere = pc.match_substring_regex(as_arrow(rows.merchant_id), _NUMBERED)
        opaque |= numbered & (everywhere.true_count > max(len(rows) / 2, 5))

    plain = parsed.stem[~opaque & parsed.processor.isna()]
    stems = pa.concat_arrays([as_arrow(plain), as_arrow(rows.stem[~due])])
    keys = pc.replace_substring(stems, " ", "")
    # SHOPPERSDRUGMART0949 looks like a serial number, unless its letters are a name elsewhere.
    doubtful = [stem for stem in parsed.stem[opaque] if len(stem) > 5]
    opaque &= ~(parsed.stem.isin(_found(doubtful, keys)) & texts.map(str.isupper))
    # WAL*MART looks like a processor and its seller, unless the two make a name elsewhere.
    unproven = parsed[parsed.processor.notna() & ~parsed.processor.isin(processors)]
    joined = unproven.processor + unproven.stem.map(lambda stem: stem.partition(" ")[0])
    whole = unproven[joined.isin(_found(joined.tolist(), keys))]
    parsed.loc[whole.index, "stem"] = whole.processor + " " + whole.stem
    parsed.loc[whole.index, "processor"] = None

    parsed[opaque | parsed.stem.isin(["", *descriptors.PLACEHOLDERS])] = None
    whole = parsed.loc[_numbers_in_names(parsed, rows.loc[~due, ["stem", "store"]], stems, known)]
    parsed.loc[whole.index, "stem"] = whole.stem + " " + whole.store
    parsed.loc[whole.index, "store"] = None
    return parsed


def _found(wanted: list[str], keys: pa.Array) -> list[str]:
    return keys.filter(is_in(keys, wanted)).unique().to_pylist()


def _numbers_in_names(
    parsed: pd.DataFrame, settled: pd.DataFrame, stems: pa.Array, known: Mapping[str, str]
) -> pd.Index:
    """PIZZA 73 is no branch of PIZZA: a common word needs its number, as a known name may."""
    numbered = parsed.loc[parsed.store.notna(), ["stem", "store"]]
    short = numbered[numbered.store.map(len) <= 3]
    if short.empty:
        return short.index
    inside = word_counts(stems.unique(), short.stem, skip_first=True)
    common = [word for word, count in inside.items() if count >= 10]
    alike = pd.concat([each[each.stem.isin(common)] for each in (numbered, settled)])
    few_stores = {
        word
        for word, count in alike.groupby("stem").store.nunique().items()
        if count < inside[word] / 10 + 1
    }
    keys = short.stem.str.replace(" ", "") + short.store
    return short.index[short.stem.isin(few_stores) | keys.isin(known)]
