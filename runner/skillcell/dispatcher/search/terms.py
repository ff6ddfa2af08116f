"""Splits text into the terms that lexical search matches."""

import re
import threading
import unicodedata
from functools import lru_cache

import Stemmer

# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul: no spaces tell where their words or stems end.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u30fa\u30fc\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003134f"
# Matches a run of those characters, or else a word or a number. `\w` lacks the vowel signs of Indic scripts, so their
# ranges are added.
_RUN = re.compile(rf"([{_UNSPACED}]+)|((?:[^\W\d_{_UNSPACED}]|[\u0900-\u0963\u0970-\u0dff])+|\d+)")
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_ACCENT = re.compile("(?<=[a-z])[\u0300-\u036f]+")
# Stop words. They are common in requests but rare in descriptions, so BM25 alone would take them for significant.
_FUNCTION_WORDS = """
a about also am an and any are as at be been being but by can could d did do does for from had has have he hello her
here hi him his how i if in into is it its just kindly let like ll m may me might must my need of on or our please
re s shall she should so some t than thank thanks that the their them then there these they this those to us ve very
want was we were what when where which while who whom why will with would you your
"""
_STOP = frozenset(_FUNCTION_WORDS.split())

_stemmer, _stemming = Stemmer.Stemmer("english", 0), threading.Lock()


def spaced(name: str) -> str:
    """`getHTTPStatus` and `get_http-status` as words."""
    return re.sub(r"[_.\-/]+", " ", _CAMEL_CASE_BOUNDARY.sub(" ", name)).strip()


@lru_cache(65_536)
def _stem(word: str) -> str:
    with _stemming:
        return str(_stemmer.stemWord(word))


def terms(text: str) -> list[str]:
    """The stems of the words. In a script with no spaces, each character and each adjacent pair is a term."""
    plain = _CAMEL_CASE_BOUNDARY.sub(" ", unicodedata.normalize("NFKD", text)).casefold()
    found: list[str] = []
    for run, word in _RUN.findall(unicodedata.normalize("NFC", _ACCENT.sub("", plain))):
        if run:
            found += [*run, *(run[at : at + 2] for at in range(len(run) - 1))]
        elif word not in _STOP:
            found.append(_stem(word[:64]))
    return found
