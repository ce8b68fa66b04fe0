"""A signature's outputs as a record, and the prompt that asks an aggregator only about the fields in dispute."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import dspy
from pydantic_core import to_jsonable_python

from dspy_thoughts.documents.partial import partial_type
from dspy_thoughts.parsing.fields import without_none
from dspy_thoughts.records.fields import Record, RecordType, to_plain
from dspy_thoughts.records.merge import Candidate, merge
from dspy_thoughts.records.values import agree
from dspy_thoughts.runtime.asks import Call, Intercept
from dspy_thoughts.search.tasks import Values
from dspy_thoughts.signatures.chunks import output_types

DISPUTED = "fields_in_dispute"


def record_type_of(signature: Any) -> RecordType | None:
    """Return the type of the outputs, or None if they are a single value. DSPy's own types are not taken apart."""
    return _record_type(signature)


@lru_cache(maxsize=256)
def _record_type(signature: Any) -> RecordType | None:
    kinds = output_types(signature)
    own = [without_none(field.annotation) for field in signature.output_fields.values()]
    if any(isinstance(kind, type) and issubclass(kind, dspy.Type) for kind in own):
        return None
    is_structured = RecordType({name: kind for name, kind in kinds.items() if name != "reasoning"}).is_structured
    return RecordType(kinds) if is_structured else None


def have_disputes(record_type: RecordType, records: Sequence[Record]) -> bool:
    return any(_disputed([record_type.outputs(record) for record in records], ()))


def only_disputed(record_type: RecordType, records: Sequence[Record]) -> Intercept | None:
    """Return an intercept that hides the fields on which all records agree, or None if there are none."""
    plain = [record_type.outputs(record) for record in records]
    disputed = list(_disputed(plain, ()))
    parts = [_pruned(own, disputed) for own in plain]
    if parts == plain:
        return None
    outputs = frozenset(path[0] for path in disputed)

    def intercept(call: Call, signature: Any, demos: list[Any], inputs: Values) -> list[Values]:
        if "parts" not in signature.input_fields or not outputs <= signature.output_fields.keys():
            return call(signature, demos, inputs)
        shown = parts if len(record_type.annotations) > 1 else [next(iter(own.values()), None) for own in parts]
        names = ", ".join(".".join(map(str, path)) for path in disputed)
        narrowed = _narrowed(signature, outputs, frozenset(record_type.annotations))
        replies = call(narrowed, demos, inputs | {"parts": to_jsonable_python(shown, fallback=str), DISPUTED: names})
        return [reply | _settled(record_type, records, disputed, reply) for reply in replies]

    return intercept


Path = tuple[Any, ...]


def _disputed(values: Sequence[Any], path: Path) -> Iterator[Path]:
    """Yield the paths at which the values differ. A list is one field here."""
    if all(isinstance(value, dict) for value in values):
        for name in dict.fromkeys(name for value in values for name in value):
            yield from _disputed([value.get(name) for value in values], (*path, name))
    elif not all(agree(values[0], value) for value in values):
        yield path


def _pruned(plain: Values, paths: Sequence[Path]) -> Values:
    kept: Values = {}
    for path in paths:
        _put(kept, path, _get(plain, path))
    return kept


def _settled(record_type: RecordType, records: Sequence[Record], disputed: Sequence[Path], reply: Values) -> Values:
    """Return the agreed fields with the reply's choices. If that is not a valid record, the fields are voted on."""
    plain, chosen = record_type.outputs(records[0]), to_plain(reply)
    for path in disputed:
        _put(plain, path, _get(chosen, path))
    try:
        return record_type.build(plain)
    except ValueError:
        return dict(merge([Candidate("", record) for record in records], record_type).record)


def _get(plain: Any, path: Path) -> Any:
    for name in path:
        plain = plain.get(name) if isinstance(plain, dict) else None
    return plain


def _put(plain: Values, path: Path, value: Any) -> None:
    for name in path[:-1]:
        plain = plain.setdefault(name, {})
    plain[path[-1]] = value


@lru_cache(maxsize=256)
def _narrowed(signature: Any, disputed: frozenset[str], outputs: frozenset[str]) -> Any:
    """Return the signature without the outputs that are agreed, and with every field of the others optional."""
    for name in outputs & signature.output_fields.keys():
        if name in disputed:
            signature = signature.with_updated_fields(name, partial_type(signature.output_fields[name].annotation))
        else:
            signature = signature.delete(name)
    field = dspy.InputField(desc="the only fields to give; the answers agree on the others")
    return signature.append(DISPUTED, field, str)
