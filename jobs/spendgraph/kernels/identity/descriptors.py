"""Reading one descriptor: its processor, the stem of its name and its store number."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Set
from functools import cache
from itertools import takewhile
from math import isnan

MAX_CHARACTERS = 200
MIN_SELLERS = 3
MANY_SELLERS = 10

_LEGAL_FORMS = (
    "ab ag aps bhd bv cia co company corp corporation eireli epp gmbh inc incorporated kft kg "
    "kk limitada limited llc llp lp ltd ltda ltee me nv oy plc pte pty pvt sa sarl sas sdn sl "
    "srl sro ulc"
)
_CONNECTIVES = "and da das de del des di do dos du e et in of the und y"
# "Merchant 12" and "Store 7" are serial numbers, not chains.
_PLACEHOLDERS = "id m merchant mid outlet seller shop store unknown vendor venue"
LEGAL_FORMS, CONNECTIVES, PLACEHOLDERS = (
    frozenset(words.split()) for words in (_LEGAL_FORMS, _CONNECTIVES, _PLACEHOLDERS)
)

_ACCENTS = re.compile("[\u0300-\u036f]")
_APOSTROPHES = re.compile("['`\u00b4\u2018\u2019\u02bc]")
_UNACCENTED = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "\u0131": "i", "æ": "ae", "œ": "oe"})
_WEB = re.compile(
    r"\bwww\.|(?<=\w\w)\.(?:com?|net|org)(?:\.[a-z]{2})?(?![a-z])|(?<=\w{4})\.[a-z]{2}(?![\w.])"
)
_PHONE = re.compile(r"\(\d{3}\).*|\b\d{3}-\d{3}-\d+")
_PADDED_PLACE = re.compile(r"(?<=.{20})\s{2,}.*")
_INITIALS = re.compile(r"\b(?:[a-z] )+[a-z]\b")
_WORD_AND_NUMBER = re.compile(r"(\D{4,})(\d{2,})\D?")
_LETTER = re.compile(r"[^\W_]")
_CONNECTIVE = re.compile(rf"(?<= )(?:{'|'.join(sorted(CONNECTIVES))})(?= )")
_CAPITAL = re.compile(r"(?<![\w'\u2019])\w|\b[b-df-hj-np-tv-xz]{2,4}\b")
_LETTERED_STORE = re.compile(r"[a-z]\d{2,5}")
_ASCII_WORD = re.compile("[a-z0-9]+")
_DIGIT = re.compile(r"\d")
_KEY = re.compile(
    r"[a-z0-9_:/-]*|[\w:/+=.-]*[\d_][\w:/+=-]*|.*\|.*|\d+[:_/].*", re.ASCII | re.DOTALL
)


@cache
def _word() -> re.Pattern[str]:
    # Python's \w leaves out the vowel signs of Indic and Thai scripts.
    marks = "".join(c for c in map(chr, range(0x370, 0x3100)) if unicodedata.category(c)[0] == "M")
    return re.compile(rf"(?:[^\W_]|[{marks}])+")


def fold(text: str) -> str:
    """Lower case, without accents and apostrophes."""
    text = text[:MAX_CHARACTERS]
    if text.isascii():
        return text.lower().replace("'", "").replace("`", "")
    text = _APOSTROPHES.sub("", text)
    plain = _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold())
    return unicodedata.normalize("NFC", plain).translate(_UNACCENTED)


def words_of(folded: str) -> list[str]:
    return (_ASCII_WORD if folded.isascii() else _word()).findall(folded)


def brand_id_of(text: str) -> str:
    """The id of a brand typed so.

    >>> brand_id_of("The Home Depot"), brand_id_of("Tim Horton's")
    ('brand:home-depot', 'brand:tim-hortons')
    """
    words = words_of(fold(text.strip().removeprefix("brand:")))
    words = _join_initials(words)
    if len(words) > 1 and words[0] == "the":
        del words[0]
    return "brand:" + ("-".join(words) or text.strip()[:MAX_CHARACTERS])


def stem_of(name: str) -> str:
    """The stem of a brand's name, in which every number is part of the name."""
    return _stem(words_of(_WEB.sub(" ", fold(name))))


def key_of(name: str) -> str:
    return stem_of(name).replace(" ", "")


def display_name(stem: str, text: str) -> str:
    """The stretch of a descriptor that spells the stem, tidied; failing that, the stem itself.

    >>> display_name("tim hortons", "SQ *TIM HORTON'S #12")
    "Tim Horton's"
    """
    text = text[:MAX_CHARACTERS]
    plain = text.lower() if text.isascii() else "".join(fold(c)[:1] or "'" for c in text)
    if (start := plain.find(stem)) >= 0:
        name = text[start : start + len(stem)]
    else:
        # Blanking the connectives keeps every letter where it was.
        letters = _LETTER.finditer(_CONNECTIVE.sub(lambda word: " " * len(word[0]), plain))
        at = [letter.start() for letter in letters]
        key = stem.replace(" ", "")
        start = "".join(plain[i] for i in at).find(key)
        name = text[at[start] : at[start + len(key) - 1] + 1] if start >= 0 else stem
    if name.isupper() or name.islower():
        name = _CAPITAL.sub(lambda letter: letter[0].upper(), name.lower())
    return " ".join(re.sub("[*()]", " ", name).split())


def is_key(merchant_id: str) -> bool:
    """Whether an id looks made by a database (M00396, a UUID, 12|DELI, shop), not by a till."""
    return _KEY.fullmatch(merchant_id[:MAX_CHARACTERS]) is not None


def learn_processors(starred: Iterable[tuple[str, float]]) -> set[str]:
    """Prefixes of several sellers in different trades, from pairs of a descriptor and its MCC.

    `UBER *TRIP` and `UBER *EATS` are one firm's products, while `PAYPAL *` precedes anything.
    """
    trades: dict[str, dict[str, float]] = defaultdict(dict)
    orders: Counter[str] = Counter()
    for text, mcc in starred:
        head, _, rest = fold(text).partition("*")
        prefix, seller = "".join(words_of(head)), _seller(rest)
        if seller:
            trades[prefix].setdefault(_stem(seller).partition(" ")[0], mcc)
        else:
            orders[prefix] += 1
    processors = set()
    for prefix, sellers in trades.items():
        commonest = max(Counter(m for m in sellers.values() if not isnan(m)).values(), default=0)
        varied = commonest <= 0.6 * len(sellers) or len(sellers) >= MANY_SELLERS
        # Among a firm's many order codes, a few have no digit and look like sellers.
        if prefix and varied and len(sellers) >= max(MIN_SELLERS, orders[prefix] / 2):
            processors.add(prefix)
    return processors


def parse(text: str, processors: Set[str]) -> tuple[str | None, str, str | None, bool]:
    """The processor, stem and store number, and whether a legal form follows the name.

    >>> parse("SQ *THE BLUE CAFE #0012 TORONTO", set())
    ('sq', 'blue cafe', '12', False)
    """
    text = fold(text.strip())
    for sign, noise in (("  ", _PADDED_PLACE), ("-", _PHONE), ("(", _PHONE), (".", _WEB)):
        if sign in text:
            text = noise.sub(" ", text)
    processor = None
    while "*" in text:
        head, _, rest = text.partition("*")
        prefix, seller = "".join(words_of(head)), _seller(rest)
        if not prefix:
            text = rest
        elif (prefix in processors and words_of(rest)) or (len(prefix) <= 3 and seller):
            processor, text = processor or prefix, rest
        else:
            # What follows a firm's own asterisk is a product or an order, never a store.
            text = " ".join([head, *seller])
    words = words_of(text.removeprefix("www "))
    while len(words) > 1 and words[0] in processors and (words[0] != processor or len(words) > 2):
        processor = processor or words[0]
        del words[0]
    name, store = _cut_at_number(words) if _DIGIT.search(text) else (words, None)
    return processor, _stem(name), store, not LEGAL_FORMS.isdisjoint(name[1:])


def _seller(text: str) -> list[str]:
    """The words of the text up to the first that looks like an order's code."""
    return list(takewhile(lambda word: len(word) <= 3 or not _DIGIT.search(word), words_of(text)))


def _cut_at_number(words: list[str]) -> tuple[list[str], str | None]:
    """The words before a store or order number, which is followed only by places and codes."""
    for at, word in enumerate(words):
        if not _DIGIT.search(word):
            continue
        name = words[:at]
        if name and _LETTERED_STORE.fullmatch(word):
            word = word[1:]
        elif joined := _WORD_AND_NUMBER.fullmatch(word):
            name, word = [*name, joined[1]], joined[2]
        if name and name != ["the"] and (word.isdecimal() or len(word) > 3):
            is_store = word.isdecimal() and len(word) <= 6
            return name, str(int(word)) if is_store else None
    return words, None


def _join_initials(words: list[str]) -> list[str]:
    """Make `h m` one word, and `horton s` too, where a terminal has no apostrophe."""
    if 1 not in map(len, words):
        return words
    text = _INITIALS.sub(lambda initials: initials[0].replace(" ", ""), " ".join(words))
    return f"{text} ".replace(" s ", "s ").split()


def _stem(words: list[str]) -> str:
    words = _join_initials(words)
    if LEGAL_FORMS.isdisjoint(words) and CONNECTIVES.isdisjoint(words):
        return " ".join(words)
    kept = [w for at, w in enumerate(words) if w not in LEGAL_FORMS or at == 0]
    return " ".join([w for w in kept if w not in CONNECTIVES] or kept)
