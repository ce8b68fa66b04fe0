import pytest

from dspy_thoughts import AdaptiveGraphOfThoughts, BestOfN, GraphOfThoughts, TreeOfThoughts
from dspy_thoughts.search.record import FieldResult, FieldVote, Span, Thought
from dspy_thoughts.search.result import Search
from dspy_thoughts.tasks import Game24, Sorting
from fakes.players import adds_up, plays_24, reasons, sorts
from fakes.scripted import build

SUM = "question -> answer: int"
RUDE = "</script><img src=x onerror='document.title=1'><script>document.title=1</script>\"]; `[red]\x1b[2J{{ 7 * 7 }}"


def changes_its_mind(call):
    return {"answerer": "13", "evaluator": 0.9}.get(call.role, "Answer: 12")


def doubts(call):
    return "Let me think" if call.role == "evaluator" else plays_24()(call)


def says(text):
    return lambda call: {"answerer": "1", "evaluator": 0.5}.get(call.role, f"{text} {call.rng.randrange(999)}")


SEARCHES = {
    "game": (TreeOfThoughts, Game24(), plays_24(0.2), {"beam_width": 12, "max_asks": 1}, "4 5 6 10"),
    "capped": (TreeOfThoughts, Game24(), plays_24(0.2), {"calls": 12}, "4 5 6 10"),
    "unsolvable": (TreeOfThoughts, Game24(), plays_24(), {}, "1 1 1 2"),
    "unjudged": (TreeOfThoughts, Game24(), doubts, {}, "4 5 6 10"),
    "unranked": (BestOfN, SUM, lambda call: "Let me think" if call.role == "evaluator" else reasons(call), {}, "3 + 4"),
    "chains": (TreeOfThoughts, SUM, adds_up(0.4), {}, "12 + 5 + 7 + 3"),
    "overruled": (TreeOfThoughts, SUM, changes_its_mind, {"strategy": "beam"}, "6 + 7"),
    "deep": (TreeOfThoughts, SUM, says("Step"), {"branching": 2, "beam_width": 1, "max_depth": 40}, "?"),
    "chinese": (TreeOfThoughts, SUM, says("首先把十二个苹果分成三份然后再加上五个" * 4), {"branching": 2}, "多少?"),
    "arabic": (TreeOfThoughts, SUM, says("نجمع العددين ثم نطرح الثالث"), {"branching": 2}, "كم الناتج؟"),
    "rude": (TreeOfThoughts, "question -> answer", lambda call: RUDE, {"branching": 1, "max_depth": 2}, RUDE),
    "sort": (
        GraphOfThoughts,
        Sorting(),
        sorts(0.7),
        {"use_merge": False, "rounds": 2, "samples": 2},
        [n * 7 % 10 for n in range(128)],
    ),
    "adaptive": (AdaptiveGraphOfThoughts, SUM, reasons, {"threshold": 0, "max_nesting": 0}, "3 + 4"),
    "large": (
        TreeOfThoughts,
        "q -> answer",
        lambda call: str(call.rng.randrange(40)),
        {"branching": 16, "max_depth": 3, "beam_width": None, "calls": 9000},
        "?",
    ),
}


@pytest.fixture
def search_of():
    """A search of one of the kinds that the views must show, on a scripted model."""

    def run(name):
        module, task, script, settings, given = SEARCHES[name]
        program = build(module, task, script, **{name: settings[name] for name in settings.keys() - {"calls"}})
        program = program.replace(calls=settings.get("calls", 500))
        return program(**dict.fromkeys(program.signature.input_fields, given)).search

    return run


@pytest.fixture
def contract():
    """A record that was merged from two chunks of three pages. Emoji come before the values' words."""
    filler = "".join(f"Clause {n} \N{SCROLL} says nothing new.\n" for n in range(150))
    text = (
        f"Between {RUDE} and us.\n{filler}\f{filler}Under the law of New\nYork.\n{filler}\f{filler}New York, again.\f"
    )

    def span(words, page):
        start = text.index(words)
        return Span(field="contract", start=start, end=start + len(words), quote=words, page=page)

    def votes(*values):
        return [FieldVote(source=source, value=value) for source, value in zip("abc", values, strict=False)]

    cut = text.rindex("\f", 0, -1)
    chunks = [Span(field="contract", start=start, end=end) for start, end in ((0, cut), (cut, len(text)))]
    thoughts = [Thought(id=0, operation="start")]
    for id, chunk in enumerate(chunks, 1):
        thoughts.append(
            Thought(id=id, operation="split", parents=[0], depth=1, span=chunk, text=text[chunk.start :][:99])
        )
    law = {"votes": votes("Ohio", "New York", "New York"), "sources": [span("New\nYork", 2), span("New York", 3)]}
    fields = {
        "terms.party": FieldResult(value=RUDE, confidence=0.97, votes=votes(RUDE), sources=[span(RUDE, 1)]),
        "terms.law": FieldResult(value="New York", confidence=0.62, calibrated=True, **law),
        "terms.rent": FieldResult(value=900, unsupported=True, votes=votes(900, None)),
    }
    outputs = {"terms": {path.removeprefix("terms."): field.value for path, field in fields.items()}}
    search = Search.unfinished({"contract": text}, thoughts, "")
    return search.model_copy(
        update={"fields": fields, "outputs": outputs, "answered": True, "stop_reason": "completed"}
    )
