"""What `split="FIELD"` asks of a signature, and how the settings choose the way that chunks are merged."""

from typing import Any, Literal, get_origin

from dspy_thoughts.parsing.fields import without_none
from dspy_thoughts.records.fields import to_plain
from dspy_thoughts.records.values import normalize
from dspy_thoughts.roles.chunk_aggregator import ChunkAggregator
from dspy_thoughts.search.chunks import length
from dspy_thoughts.search.settings import GraphSettings
from dspy_thoughts.search.tasks import GraphTask, Values
from dspy_thoughts.signatures.derive import Signature


class InputTooLong(ValueError):
    """The model's context, or the default cap on calls, cannot hold the input."""


class FieldSplit(GraphTask):
    def dropped(self, parts: list[Values], outputs: Values) -> list[Any]:
        """Return the items missing from a model's merge, ignoring duplicates."""
        lost: dict[str, Any] = {}
        for name, merged in outputs.items():
            if isinstance(merged, list):
                kept = set(map(normalize, to_plain(merged)))
                held = {normalize(item): item for part in parts for item in to_plain(part[name]) or ()}
                lost |= {key: item for key, item in held.items() if key not in kept}
        return list(lost.values())


def merge_mode(settings: GraphSettings, aggregator: ChunkAggregator) -> Literal["fields", "merge", "rank"]:
    """Return the aggregator's mode, unless a keyword asks for whole answers."""
    if settings.collect is not None:
        return "merge" if settings.collect else "rank"
    return "merge" if aggregator.mode == "fields" and not settings.use_merge else aggregator.mode


def check_field(signature: Signature, setting: str, name: str) -> None:
    fields = signature.input_fields
    if name not in fields:
        raise ValueError(f"{setting}={name!r} names no input. Choose from: {', '.join(fields)}.")
    kind = without_none(fields[name].annotation)
    if (get_origin(kind) or kind) not in (str, list, tuple):
        raise ValueError(f"{setting}={name!r} needs a field of text or a list, and that one is neither.")


def too_long_message(inputs: Values, split: str | None) -> str:
    if split:
        return f"No chunk fits the model's context beside the prompt. split={split!r} cuts no other input, and no demo."
    field = max(inputs, key=lambda name: length(inputs[name]))
    return (
        f"The prompt does not fit the model's context, and {field!r} has {length(inputs[field]):,} characters. "
        f'To read that in parts, use GraphOfThoughts(..., split="{field}"), or --set split={field}.'
    )
