"""The record of one search: its thoughts, their edges, and what it cost."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from pydantic import BaseModel, Field, computed_field

from dspy_thoughts.search.budget import Cap

Operation = Literal["start", "generate", "move", "split", "aggregate", "refine", "add"]
Status = Literal["open", "pruned", "illegal", "merged", "bad_reply", "solved"]
AnswerStatus = Literal["whole", "partial", "missing"]
StopReason = Literal["solved", "completed", "no_answer", "max_depth", "max_expansions"] | Cap

# Where code does the generator's job, no cap on calls ends a search.
MAX_THOUGHTS = 200_000


class Action(BaseModel):
    """One call of a tool."""

    tool: str
    arguments: dict[str, Any]
    deferred_tool: Any = Field(default=None, exclude=True, repr=False)
    """The tool itself, while the call is waiting to be made."""

    def __str__(self) -> str:
        return f"{self.tool}({', '.join(f'{name}={value!r}' for name, value in sorted(self.arguments.items()))})"


class Span(BaseModel):
    """A slice of one input: characters of a text, or items of a list."""

    field: str
    start: int
    end: int
    item: int | None = Field(default=None, exclude_if=lambda item: item is None)
    """For words within a list's item, its index. `start` and `end` are then characters of that item."""
    quote: str | None = Field(default=None, exclude_if=lambda quote: quote is None)
    """The words, where the span is the evidence for one value."""
    page: int | None = Field(default=None, exclude_if=lambda page: page is None)
    """Counting from 1, in a text whose pages end in form feeds, as a PDF's do."""

    def __str__(self) -> str:
        return f"{self.field}[{self.start}:{self.end}]"


class Thought(BaseModel):
    """One vertex. A parent always has a lower id than its child, so the graph has no cycle."""

    id: int
    operation: Operation
    parents: list[int] = []
    depth: int = 0
    text: str = ""
    status: Status = "open"
    reason: str | None = None
    """Why it was dropped."""
    complaint: str | None = None
    """What a checker holds against an answer, what a merge lost, or the reflector's critique of a path."""
    same_as: int | None = None
    """The earlier, equal thought that a merged one stands for."""
    score: float | None = None
    """From 0 to 1, or None if the search never needed to know."""
    unjudged: str | None = None
    """The evaluator's reply, where no verdict could be read from it. Any score is then only a rank."""
    reply: str | None = None
    """What the model wrote beyond `text`: a bad reply, or the steps that an answerer added."""
    calls: int = 0
    tokens: int = 0
    state: Any = Field(default=None, exclude=True, repr=False)
    """In a tree, the task's state."""
    state_text: str | None = None
    """That state as roles see it, where the task has states of its own."""
    action: Action | None = None
    observation: str | None = None
    """The tool that the step called, and what came back."""
    deferred: Sequence[Action] = Field(default=(), exclude=True, repr=False)
    """The calls of deferred tools that are made if this is the answer."""
    inputs: dict[str, Any] = {}
    """In a graph, the problem that this thought poses or answers."""
    outputs: dict[str, Any] = {}
    """In a graph, or at a leaf on a plain signature, the answer."""
    problem: int | None = None
    """In a graph, the id of the thought that poses the problem answered."""
    span: Span | None = None
    """With `split=`, the chunk that this thought poses."""
    role_inputs: dict[str, Any] | None = Field(default=None, exclude=True, repr=False)
    """What roles get in the place of `inputs`, where those are too long to be sent whole."""
    asked: Mapping[str, dict[str, Any]] = Field(default_factory=dict, exclude=True, repr=False)
    """For a whole answer, by role, the inputs of the calls that wrote it and valued it."""
    evidence: Any = Field(default=None, exclude=True, repr=False)
    """The generator's call that wrote it, for a probe or for signals."""

    def __hash__(self) -> int:
        return self.id


class ThoughtGraph(BaseModel):
    """Every thought of a search, in the order made; `graph[id]` looks one up."""

    thoughts: list[Thought] = []

    def __getitem__(self, id: int) -> Thought:
        return self.thoughts[id]

    def __len__(self) -> int:
        return len(self.thoughts)

    @property
    def edges(self) -> list[tuple[int, int]]:
        return [(parent, thought.id) for thought in self.thoughts for parent in thought.parents]

    def add(self, operation: Operation, parents: list[Thought], **fields: Any) -> Thought:
        if len(self.thoughts) >= MAX_THOUGHTS:
            raise ValueError(f"The search has reached the limit of {MAX_THOUGHTS:,} thoughts. Narrow it.")
        fields.setdefault("depth", max((parent.depth + 1 for parent in parents), default=0))
        thought = Thought(id=len(self), operation=operation, parents=[parent.id for parent in parents], **fields)
        self.thoughts.append(thought)
        return thought

    def reorder(self, key: Callable[[Thought], int]) -> None:
        """Number the thoughts anew, by a key that puts parents first. Any set or dict of them is void afterwards."""
        self.thoughts.sort(key=key)
        new: dict[int | None, Any] = {None: None} | {thought.id: id for id, thought in enumerate(self.thoughts)}
        for thought in self.thoughts:
            thought.id, thought.problem, thought.same_as = new[thought.id], new[thought.problem], new[thought.same_as]
            thought.parents = [new[parent] for parent in thought.parents]

    def lineage(self, thought: Thought) -> list[Thought]:
        """Return the thought and all that it was made from, oldest first."""
        found, pending = {thought.id}, [thought]
        while pending:
            new = set(pending.pop().parents) - found
            found |= new
            pending += [self[id] for id in new]
        return [self[id] for id in sorted(found)]


class Vote(BaseModel):
    """One answer in a vote, with all that are equal to it."""

    outputs: dict[str, Any]
    votes: float
    """Not always whole: the forks of a prefix share one, and an evaluator may weigh them."""
    thoughts: list[int]


class FieldVote(BaseModel):
    source: str
    """The model, or the chunk, that gave the value."""
    value: Any


class FieldResult(BaseModel):
    """One field of a merged record."""

    value: Any
    confidence: float | None = None
    calibrated: bool = False
    """Whether `confidence` is the chance that the value is right, and not only a rank."""
    votes: list[FieldVote] = []
    """What each candidate said."""
    sources: list[Span] = []
    """With `split=`, where the value's words stand in the input."""
    unsupported: bool = False
    """Whether the value should stand in the input, and does not."""


class SearchRecord(BaseModel):
    """The thoughts of one search, its result and its cost."""

    inputs: dict[str, Any] = Field(default={}, repr=False)
    outputs: dict[str, Any] = {}
    """What was returned. It is empty if there is no answer."""
    graph: ThoughtGraph = Field(repr=False)
    path: list[int]
    """The ids of the thoughts that the answer was made from or, with no answer, of the furthest that it got."""
    stop_reason: StopReason
    complaint: str | None = None
    """What still stands against the answer: a failed check, a part left out, or a deferred call that was not made."""
    answered: bool = True
    """False if the outputs are None for want of an answer, and not because None is the answer."""
    votes: list[Vote] = []
    """Where a vote chose the answer, each rival's share. The winner is first."""
    fields: dict[str, FieldResult] = {}
    """Where the answer was merged field by field, each one by its path, such as `terms.start` or `items[2].price`."""
    confidence: float | None = None
    """From the votes, or 1 for a proof."""
    calibrated: bool = False
    """Whether `confidence` is the chance that the answer is right, and not only a rank."""
    actions: list[Action] = []
    """The winning path's calls of deferred tools. In a tuning or an evaluation they are listed, and not made."""
    note: str | None = None
    """How the answer was reached, where that was not the usual way."""
    calls: int
    tokens: int
    """Prompt and reply tokens. Like `calls` and `cost`, counted as if nothing were cached."""
    cost: float | None
    """In dollars, or None if a model has no known price."""
    sent_calls: int
    sent_tokens: int
    """What really reached a model, after DSPy's cache, with the attempts that failed."""
    retries: int
    cached_tokens: int
    """Of the prompt tokens sent, those that the provider says it read from its prompt cache."""
    cache_write_tokens: int = 0
    """Of the prompt tokens sent, those that it says it wrote to that cache."""
    reply_tokens: int = 0
    """Of `tokens`, those that models wrote."""
    thinking_tokens: int = 0
    """Of `tokens`, those that models spent thinking before they replied."""
    seconds: float
    calls_by_role: dict[str, int]
    calls_by_model: dict[str, int]
    bad_replies: dict[str, int]
    """Counts by kind: `empty`, `cut_off`, `refused`, `unparseable`, `out_of_range`, `too_long`."""
    by_code: list[str]
    """Which of the task's `moves`, `score` and `merge` did a model's job in this run."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def status(self) -> AnswerStatus:
        """`missing` with no answer, `partial` if a complaint stands against it, and otherwise `whole`."""
        if not self.answered:
            return "missing"
        return "partial" if self.complaint else "whole"

    @computed_field(repr=False)  # type: ignore[prop-decorator]
    @property
    def sources(self) -> list[Span]:
        """With `split=`, the chunks that the answer came from."""
        answered = {self.graph[id].problem for id in self.path} - {None}
        spans = [thought.span for thought in self.graph.thoughts if thought.span and thought.id in answered]
        return sorted(spans, key=lambda span: span.start)

    def summary(self) -> str:
        """Say how it ended and what it cost, in a line."""
        facts = [self.stop_reason, f"{self.calls} calls", f"{self.tokens:,} tokens", f"{self.seconds:.1f} s"]
        facts += ["partial answer"] if self.status == "partial" else []
        facts += [f"votes {' to '.join(f'{vote.votes:.3g}' for vote in self.votes)}"] if self.votes else []
        if self.votes and self.confidence is not None:
            facts.append(f"{'' if self.calibrated else 'uncalibrated '}confidence {self.confidence:.2f}")
        facts += [f"{self.thinking_tokens:,} tokens of thinking"] if self.thinking_tokens else []
        facts += [f"{self.cached_tokens:,} from the prompt cache"] if self.cached_tokens else []
        facts += [f"{self.retries} retries"] if self.retries else []
        facts += [f"${self.cost:.4f}"] if self.cost else []
        facts += [f"{count} {kind} replies" for kind, count in self.bad_replies.items()]
        by_code = f"by code: {', '.join(self.by_code)}" if self.by_code else None
        return "; ".join(filter(None, [", ".join(facts), by_code, self.note]))
