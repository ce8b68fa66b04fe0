import unicodedata
from datetime import date, datetime
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dspy_thoughts.documents.document import Document
from dspy_thoughts.documents.finder import Finder, Span, passage

MAY = date(2014, 5, 5)
FOUND = [
    ("Nike Inc.", "by NIKE,\n  Inc. and", "NIKE,\n  Inc"),
    ("Green and Partners LP", "to Green & Partners, L.P., a", "Green & Partners, L.P"),
    ("agreement", "this agree-\nment is", "agree-\nment"),
    ("Coca-Cola", "at Coca-\nCola now", "Coca-\nCola"),
    ("office", "the of\u00adﬁce is", "of\u00adﬁce"),
    ("Café", unicodedata.normalize("NFD", "the café is"), unicodedata.normalize("NFD", "café")),
    ("Straße", "die STRASSE ist", "STRASSE"),
    ("AB12", "no. \uff21\uff22\uff11\uff12 is", "\uff21\uff22\uff11\uff12"),
    ("成都", "总部位于成都市", "成都"),
    ("IBM", "他在IBM工作", "IBM"),
    ("เชียงใหม่", "อยู่ที่เชียงใหม่ครับ", "เชียงใหม่"),
    ("서울", "본사는 서울에 있다", "서울"),
    ("2 years", "for two (2) years from", "two (2) years"),
    ("twenty-four months", "for 24 months.", "24 months"),
    ("12 kg", "weighs 12kg.", "12kg"),
    ("$1200", "pay $1,200.", "$1,200"),
    (1200, "pay $1,200.00 now", "1,200.00"),
    (1234.5, "zahlt 1.234,50 €", "1.234,50"),
    (1234.5, "paie 1 234,50 €", "1 234,50"),
    (1_234_567, "zahlt 1.234.567 €", "1.234.567"),
    (Decimal("123456"), "Rs 1,23,456 only", "1,23,456"),
    (105, "one hundred and five days", "one hundred and five"),
    (2_500_000, "about $2.5 million.", "2.5 million"),
    (-40, "a change of -$40.", "-$40"),
    (5, "pages 3-5", "5"),
    (0.75, "a rate of .75", ".75"),
    (500, "Acme,3,500,late", "500"),
    (300, "租金300元", "300"),
    (42, "العدد ٤٢ هنا", "٤٢"),
    (MAY, "on the 5th day of\nMay, 2014, by", "5th day of\nMay, 2014"),
    (MAY, "the fifth of May, two thousand fourteen.", "fifth of May, two thousand fourteen"),
    (MAY, "am 5. Mai 2014 in", "5. Mai 2014"),
    (MAY, "le 05.05.2014.", "05.05.2014"),
    (MAY, "于2014年5月5日签", "2014年5月5日"),
    ("2014-05-05", "dated May 5,2014.", "May 5,2014"),
    (date(2009, 9, 23), "on Sept. 23rd, 2009", "Sept. 23rd, 2009"),
    (date(2009, 9, 23), "on 9/23/09 we", "9/23/09"),
    (datetime(2009, 9, 23, 10), "at 2009-09-23T10:00", "2009-09-23T10"),
]
NOT_FOUND = [
    ("Ann", "the Annual plan"),
    ("ment", "this agree-\nment"),
    ("resume", "a résumé"),
    ("C++", "written in C today"),
    ("2.1", "version 2.10"),
    ("7", "agent 007"),
    ("12", "rooms 1, 2"),
    ("2 years", "twenty-two years"),
    ("5 days", "1.5 days"),
    (5, "15, 1.5, 5,000, A5, v1.5, 5E3 and -5"),
    (200, "pay 1,200 now"),
    (2, "2 million, on the second day"),
    (1234, "1 234 567"),
    (21, "twenty, one"),
    (MAY, "on 15 May 2014 and 5 May 2015"),
    (date(2014, 5, 20), "in May 2014"),
    (True, "True, 1"),
    ("", "any text"),
    (float("nan"), "0 or 1"),
]


@pytest.mark.parametrize(("value", "text", "words"), FOUND)
def test_a_value_is_found_however_it_is_spelt(value, text, words):
    assert [text[span.start : span.end] for span in Finder(text).find_all(value)] == [words]


@pytest.mark.parametrize(("value", "text"), NOT_FOUND)
def test_a_value_is_not_found_inside_another(value, text):
    assert Finder(text).find(value) is None


def test_every_occurrence_is_found_in_order():
    assert Finder("Oslo, Osloer and OSLO").find_all("Oslo") == [Span(0, 4), Span(17, 21)]


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.lists(st.sampled_from([*"a1 0.,-()$\n²½٣成é\u0301\u00ad", "two ", "million "]) | st.characters()).map("".join)
)
def test_any_text_can_be_indexed_and_is_found_in_itself_if_it_has_a_letter(text):
    assert Finder(text).find(text) or not any(c.isascii() and c.isalnum() for c in text)


def test_a_passage_has_whole_words():
    text = "alpha beta gamma delta epsilon zeta"
    start, end, _ = passage(text, Finder(text).find("gamma"), size=18)
    assert text[start:end] == "beta gamma delta"
    assert passage("成都" * 50, Span(50, 52), size=10) == Span(45, 57)


def test_pages_end_with_a_form_feed():
    assert [Document("ab\f\fcd\f").page(Span(offset, offset + 1)) for offset in (0, 2, 4)] == [1, 1, 3]
    assert Document("no pages").page(Span(3, 4)) is None
