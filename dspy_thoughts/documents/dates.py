"""The spellings of a date, as a pattern over the keys of tokens."""

import re
from datetime import date
from functools import cache

from babel.dates import get_month_names

from dspy_thoughts.documents.tokens import normalize

LANGUAGES = ("en", "ar", "cs", "da", "de", "el", "es", "fi", "fr", "hi", "id", "it", "nl", "pl", "pt", "ru", "sv", "tr")
# The marks that follow a year, a month and a day in Chinese, Japanese and Korean.
YEAR, MONTH, DAY = (f"(?:{normalize(han)}|{normalize(hangul)})" for han, hangul in ("年년", "月월", "日일"))


def date_pattern(value: date) -> re.Pattern[str]:
    """Match the date in any usual order. So 3/4/2020 is a spelling of both 3 April and March 4."""
    day, month = f"0?{value.day}", f"0?{value.month}"
    year = f"(?:{value.year}|{value.year % 100:02})"
    name, suffix = f"(?:{_month_names(value.month)})", "(?:st|nd|rd|th|er|o)"
    spellings = [
        f"{day}{suffix}?(?:dayof|day|of|de)?{name}(?:of|de)?{year}",
        f"{name}(?:the)?{day}(?:{suffix}| ){year}",
        f"{value.year}{name}{day}",
        rf"{value.year}[ .]{month}[ .]{day}(?:t\d\d)?",
        f"{value.year}{value.month:02}{value.day:02}",
        f"{value.year}{YEAR}{month}{MONTH}{day}{DAY}",
        f"(?:{day}[ .]{month}|{month}[ .]{day})[ .]{year}",
    ]
    return re.compile("|".join(spellings))


@cache
def _month_names(month: int) -> str:
    names = {
        normalize(get_month_names(width, locale=language)[month]).strip(".")
        for language in (*LANGUAGES, "en_GB")
        for width in ("wide", "abbreviated")
    }
    return "|".join(map(re.escape, sorted(names)))
