"""Take off what only decorates an answer: emphasis, LaTeX's wrappers, a lead-in, and the working before it."""

import re

from dspy_thoughts.parsing.context import TOKEN
from dspy_thoughts.parsing.vocabulary import FILLERS, is_qualifier

BOXED = re.compile(r"\\boxed\{((?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*+)\}")
STYLED = re.compile(r"\\(?:text|math)(?:bf|rm|it)?\{([^{}]*)\}|(?<![\w*])\*\*([^*]+)\*\*(?![\w*])")
ENCLOSED = re.compile(r"""(\$\$|[$*`"'])((?:(?!\1).)+)\1|\\[(\[](.+)\\[)\]]""", re.DOTALL)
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
# With more words than this around it, a box marks the answer at the end of some working.
MIN_WORKING = 5


def strip_markup(text: str) -> str:
    text = text.strip()
    if worked := WORKED.search(text):
        text = worked[1]
    text = _unboxed(text)
    text = STYLED.sub(lambda found: found[1] or found[2] or "", text)
    text = INLINE_NUMBER.sub(r"\1", text).strip()
    text = FULL_STOP.sub("", LEAD_IN.sub("", text)).strip()
    if enclosed := ENCLOSED.fullmatch(text):
        text = FULL_STOP.sub("", (enclosed[2] or enclosed[3]).strip())
    for pattern, spelling in SPELLINGS.items():
        text = re.sub(pattern, spelling, text)
    return text.strip()


def _unboxed(text: str) -> str:
    """Return the box's content if it ends some working, and otherwise the whole text without the box."""
    boxes = list(BOXED.finditer(text))
    if len({box[1] for box in boxes}) != 1:
        return text
    before, after = text[: boxes[-1].start()], text[boxes[-1].end() :]
    clause_before = re.findall(r"[^\W\d]+(?:'t)?|[<>]|\\[lgn]eq?", re.split(r"[,.:=\n]", before)[-1])
    clause_after = [word for word in TOKEN.findall(re.split(r"[,.\n]", after)[0]) if word[0].isalnum()]
    neighbours = clause_before[-3:] + clause_after[:3]
    is_qualified = any(is_qualifier(word) or word[0] in "<>\\" for word in neighbours)
    words = [word for word in f"{before} {after}".split() if word.lower() not in FILLERS]
    if is_qualified or (neighbours and len(words) < MIN_WORKING and not FILLERS.issuperset(neighbours)):
        return BOXED.sub(r"\1", text)
    return boxes[-1][1]
