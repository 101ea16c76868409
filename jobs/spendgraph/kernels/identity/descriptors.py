"""Reading one descriptor: its processor, the stem of its name and its store number."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Set
from functools import cache

MAX_CHARACTERS = 200
MIN_SELLERS = 4

LEGAL_FORMS = frozenset(
    "ab ag aps as bhd bv cia co company corp corporation eireli epp gmbh inc incorporated kft kg "
    "kk limitada limited llc llp lp ltd ltda ltee me nv oy plc pte pty pvt sa sarl sas sdn sl spa "
    "srl sro ulc ооо".split()
) - {"spa", "as"}
CONNECTIVES = frozenset("the and of de da do das dos del du des di e et und y".split())
# "Merchant 12" and "Store 7" are serial numbers, not chains.
PLACEHOLDERS = frozenset("id m merchant mid outlet seller shop store unknown vendor venue".split())

_ACCENTS = re.compile("[\u0300-\u036f]")
_APOSTROPHES = re.compile("['`\u00b4\u2018\u2019\u02bc]")
_UNACCENTED = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "\u0131": "i", "æ": "ae", "œ": "oe"})
_WEB = re.compile(r"\bwww\.|(?<=\w\w)\.(?:com?|net|org)(?:\.\w\w)?\b|(?<=\w{4})\.[a-z]{2}(?![\w.])")
_PHONE = re.compile(r"\(\d{3}\).*|\b\d{3}-\d{3}-\d+")
_PADDED_PLACE = re.compile(r"(?<=.{20})\s{2,}.*")
_INITIALS = re.compile(r"\b(?:[a-z] )+[a-z]\b")
_WORD_AND_NUMBER = re.compile(r"(\D{4,})(\d{2,})")
_DIGIT = re.compile(r"\d")
_KEY = re.compile(r"[a-z0-9_:/-]*|[\w:/+=.-]*[\d_][\w:/+=-]*|.*\|.*", re.ASCII | re.DOTALL)


@cache
def _word() -> re.Pattern[str]:
    # Python's \w leaves out the vowel signs of Indic and Thai scripts.
    marks = "".join(c for c in map(chr, range(0x370, 0x3100)) if unicodedata.category(c)[0] == "M")
    return re.compile(rf"(?:[^\W_]|[{marks}])+")


def fold(text: str) -> str:
    """Lower case, without accents and apostrophes."""
    text = _APOSTROPHES.sub("", text[:MAX_CHARACTERS])
    if text.isascii():
        return text.lower()
    plain = _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold())
    return unicodedata.normalize("NFC", plain).translate(_UNACCENTED)


def words_of(folded: str) -> list[str]:
    return _word().findall(folded)


def brand_id_of(text: str) -> str:
    """The id of a brand typed so.

    >>> brand_id_of("The Home Depot"), brand_id_of("Tim Horton's")
    ('brand:home-depot', 'brand:tim-hortons')
    """
    words = words_of(fold(text.strip().removeprefix("brand:").replace(".", "")))
    if len(words) > 1 and words[0] == "the":
        del words[0]
    return "brand:" + ("-".join(words) or text.strip()[:MAX_CHARACTERS])


def stem_of(name: str) -> str:
    """The stem of a brand's name, in which every number is part of the name."""
    return _stem(words_of(_WEB.sub(" ", fold(name))))


def is_key(merchant_id: str) -> bool:
    """Whether an id looks made by a database (M00396, a UUID, 12|DELI, shop), not by a till."""
    return _KEY.fullmatch(merchant_id[:MAX_CHARACTERS]) is not None


def learn_processors(starred: Iterable[tuple[str, float]]) -> set[str]:
    """Prefixes of several sellers in different trades, from pairs of a descriptor and its MCC.

    `UBER *TRIP` and `UBER *EATS` are one firm's products, while `PAYPAL *` precedes anything.
    """
    trades: dict[str, dict[str, float]] = defaultdict(dict)
    for text, mcc in starred:
        prefix, _, rest = fold(text).partition("*")
        seller = words_of(rest)
        if seller and _is_word(seller[0]):
            trades["".join(words_of(prefix))].setdefault(seller[0], mcc)
    processors = set()
    for prefix, sellers in trades.items():
        known = Counter(mcc for mcc in sellers.values() if mcc == mcc)
        commonest = max(known.values(), default=0)
        if prefix and len(sellers) >= MIN_SELLERS and commonest <= 0.6 * len(sellers):
            processors.add(prefix)
    return processors


def parse(text: str, processors: Set[str]) -> tuple[str | None, str, str | None, bool]:
    """The processor, stem and store number, and whether a legal form follows the name.

    >>> parse("SQ *THE BLUE CAFE #0012 TORONTO", set())
    ('sq', 'blue cafe', '12', False)
    """
    text = _WEB.sub(" ", _PHONE.sub(" ", _PADDED_PLACE.sub("", fold(text.strip()))))
    processor = None
    while "*" in text:
        head, _, rest = text.partition("*")
        prefix, seller = "".join(words_of(head)), words_of(rest)
        if not prefix:
            text = rest
        elif seller and (prefix in processors or (len(prefix) <= 3 and _is_word(seller[0]))):
            processor, text = processor or prefix, rest
        else:
            # What follows a firm's own asterisk is a product or an order, never a store.
            text = " ".join([head, *(seller[:1] if seller and _is_word(seller[0]) else [])])
    words = words_of(text)
    while len(words) > 1 and words[0] in processors and (words[0] != processor or len(words) > 2):
        processor = processor or words[0]
        del words[0]
    name, store = _cut_at_number(words) if _DIGIT.search(text) else (words, None)
    return processor, _stem(name), store, not LEGAL_FORMS.isdisjoint(name[1:])


def parse_all(texts: list[str], processors: Set[str]) -> list[tuple]:
    return [parse(text, processors) for text in texts]


def _is_word(token: str) -> bool:
    return len(token) <= 3 or not _DIGIT.search(token)


def _cut_at_number(words: list[str]) -> tuple[list[str], str | None]:
    """The words before a store or order number, which is followed only by places and codes."""
    for at, word in enumerate(words):
        if not _DIGIT.search(word):
            continue
        name = words[:at]
        if joined := _WORD_AND_NUMBER.fullmatch(word):
            name, word = [*name, joined[1]], joined[2]
        if name and name != ["the"] and (word.isdecimal() or len(word) > 3):
            is_store = word.isdecimal() and len(word) <= 6
            return name, str(int(word)) if is_store else None
    return words, None


def _stem(words: list[str]) -> str:
    text = " ".join(words)
    if len(words) > 1:
        text = _INITIALS.sub(lambda initials: initials[0].replace(" ", ""), text)
        words = text.replace(" s ", "s ").split()
        if len(words) > 1 and words[-1] == "s":
            words[-2:] = [words[-2] + "s"]
    kept = [w for at, w in enumerate(words) if w not in LEGAL_FORMS or at == 0]
    return " ".join([w for w in kept if w not in CONNECTIVES] or kept)
