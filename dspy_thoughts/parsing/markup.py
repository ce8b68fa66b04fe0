"""Take off what only decorates an answer: emphasis, LaTeX's wrappers, a lead-in, and the working before it."""

import re
import unicodedata
from string import ascii_letters, digits

BOXED = re.compile(r"\\boxed\{((?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*+)\}")
STYLED = re.compile(r"\\(?:text|math)(?:bf|rm|it)?\{([^{}]*)\}|(?<![\w*])\*\*([^*]+)\*\*(?![\w*])")
ENCLOSED = re.compile(r"""(\$\$|[$*`"'])((?:(?!\1).)+)\1|\\[(\[](.+)\\[)\]]""", re.DOTALL)
QUOTATION_MARKS = "«»\u2039\u203a„\u201a“”\u2018\u2019「」『』《》"
QUOTED = re.compile(rf"[{QUOTATION_MARKS}]([^{QUOTATION_MARKS}]+)[{QUOTATION_MARKS}]")
INLINE_NUMBER = re.compile(r"(?:\\\(|(?<!\\)\$) ?([-\d.,]+) ?(?:\\\)|\$(?!\d))")
# GSM8K's form: the working, and then the answer on a line of its own.
WORKED = re.compile(r"^#### *(\S.*)\Z", re.MULTILINE)
LEAD_IN = re.compile(
    r"\A(?:(?:so|thus|therefore|hence),? )?(?:the )?(?:correct |final )?(?:answer(?: is:?|:)\s+|答案[是为:\uff1a]+\s*)",
    re.IGNORECASE,
)
FULL_STOP = re.compile(r"(?<!\.)[.\N{IDEOGRAPHIC FULL STOP}]\Z|(?<=[^\W\d]{2})!\Z")
SPELLINGS = {
    r"[\N{MINUS SIGN}\N{EN DASH}](?=\s?\d)": "-",
    r"\N{RIGHT SINGLE QUOTATION MARK}": "'",
    r"[\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]": " ",
    r"\{,\}": ",",
    r"\\([$% ])": r"\1",
    r"(?<!\\)\\[,!]": "",
    r"\^\s?(?:\\circ|\{\\circ\})": "°",
    r"(?<=\d) ?([ckm]?m|ft|in)(?:\^2|\^\{2\}|²)": r" square \1",
    r"(?<=\d) ?([ckm]?m|ft|in)(?:\^3|\^\{3\}|³)": r" cubic \1",
}
# Digits, letters and the signs of numbers, as East Asian text writes them.
FULL_WIDTH = {ord(sign) + 0xFEE0: sign for sign in digits + ascii_letters + "$%()+-."} | {0xFFE5: "¥"}
# After this many words, a boxed formula is the result of some working.
MIN_WORKING = 5


def strip_markup(text: str) -> str:
    text = text.strip().translate(FULL_WIDTH)
    if worked := WORKED.search(text):
        text = worked[1]
    text = _unboxed(text)
    text = STYLED.sub(lambda found: found[1] or found[2] or "", text)
    text = INLINE_NUMBER.sub(r"\1", text).strip()
    text = FULL_STOP.sub("", LEAD_IN.sub("", text)).strip()
    if enclosed := ENCLOSED.fullmatch(text):
        text = FULL_STOP.sub("", (enclosed[2] or enclosed[3]).strip())
    if quoted := QUOTED.fullmatch(text):
        text = FULL_STOP.sub("", quoted[1].strip())
    for pattern, spelling in SPELLINGS.items():
        text = re.sub(pattern, spelling, text)
    return text.strip()


def fold(text: str) -> str:
    """Return a form that ignores case, and whether an accent is part of its letter."""
    return unicodedata.normalize("NFC", text.casefold())


def _unboxed(text: str) -> str:
    """Return the box's content if nothing beside it can change it, and otherwise the whole text without the box."""
    boxes = list(BOXED.finditer(text))
    if len({box[1] for box in boxes}) != 1:
        return text
    content, before, after = boxes[-1][1], text[: boxes[-1].start()], text[boxes[-1].end() :]
    clause_before = re.split(r"[,.:\n]|(?<![!<>])=|\bis\b", before)[-1]
    clause_after = re.split(r"[,.\n]", after)[0]
    if re.search(r"[<>]|!=|\\[lgn]eq?\b", clause_before):
        return BOXED.sub(r"\1", text)
    stands_alone = not re.search(r"\w", clause_before + clause_after)
    ends_working = bool(re.search(r"[\\^]", content)) and len(before.split()) >= MIN_WORKING
    return content if stands_alone or ends_working else BOXED.sub(r"\1", text)
