"""The roles of a graph that reads one input in chunks. They pass partial records to each other."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Annotated, Any

import dspy
from dspy.adapters.utils import serialize_for_json
from dspy.signatures.signature import make_signature

from dspy_thoughts.documents.annotations import fields_of, is_collection, is_single_value, item_type
from dspy_thoughts.documents.partial import partial_type
from dspy_thoughts.lm.compact import Lines
from dspy_thoughts.records.fields import FieldPath
from dspy_thoughts.signatures.derive import Signature, derive, given, inputs_of, outputs_of
from dspy_thoughts.signatures.graph import COMBINE, answer_fields, answer_type, refine_signature, score_signature
from dspy_thoughts.signatures.scales import scale_field


def output_types(user: Any) -> dict[str, Any]:
    """Return each output's annotation, with its constraints."""
    return {name: field.rebuild_annotation() for name, field in user.output_fields.items()}


@lru_cache(maxsize=256)
def chunk_roles(user: Any, reasoning: bool, field: str) -> Mapping[str, Signature]:
    outputs = {name: (partial_type(kind, keep=(dspy.Type,)), info) for name, (kind, info) in outputs_of(user).items()}
    partial = make_signature({**inputs_of(user), **outputs}, user.instructions)
    return {
        "generator": _generator(partial, reasoning, field),
        "evaluator": score_signature(user, False) if is_single_value(output_types(user)) else _evaluator(user, field),
        "aggregator": _aggregator(partial, reasoning, field),
        "refiner": refine_signature(partial, reasoning),
    }


def describe_value(user: Signature, path: FieldPath, value: Any) -> str:
    """Return one value of a record as the evaluator gets it: with its field's name and description."""
    output, *names = path.key.split(".")
    field = user.output_fields[output]
    kind, description = field.annotation, field.json_schema_extra["desc"]
    for name in names:
        while is_collection(kind):
            kind = item_type(kind)
        if own := fields_of(kind).get(name):
            kind, description = own.annotation, own.description or description
    label = path.key if path.is_in_list else path.name
    about = "" if description.startswith("${") else f" ({description.rstrip('.')})"
    return f"{label}{about}: {serialize_for_json(value)}"


def _generator(user: Signature, reasoning: bool, field: str) -> Signature:
    """Each output has a way to say that the chunk holds nothing."""
    outputs = {}
    for name, (kind, info) in answer_fields(user, reasoning).items():
        outputs[name] = kind if kind is str or is_collection(kind) else kind | None, info
    others = dict(inputs_of(user))
    kind, info = others.pop(field)
    # A small model reads plain lines better than JSON, and answers better if the question follows the text.
    chunk = {field: (Annotated[kind, Lines()] if kind == list[str] else kind, info)}
    if all(map(is_collection, output_types(user).values())):
        nothing = "if it holds nothing relevant, list no items"
    elif is_single_value(output_types(user)):
        nothing = "if it holds nothing relevant, answer None"
    else:
        nothing = "give null for each field that it does not state"
    instruction = f"You see one part of the {field.replace('_', ' ')}. Use that part alone, and {nothing}."
    return derive("Generator", user, instruction, chunk, others, outputs)


def _evaluator(user: Signature, field: str) -> Signature:
    return derive(
        "Evaluator",
        user,
        f"You see one passage of the {field.replace('_', ' ')}. Judge whether it shows that the candidate is correct.",
        inputs_of(user),
        {"candidate": given(Any, "a field, and the value to judge")},
        scale_field("logprob"),
    )


def _aggregator(user: Signature, reasoning: bool, field: str) -> Signature:
    is_record = any(fields_of(kind) or fields_of(item_type(kind)) for kind in output_types(user).values())
    answer = Any if is_record else answer_type(user)
    return derive(
        "Aggregator",
        user,
        COMBINE,
        {name: own for name, own in inputs_of(user).items() if name != field},
        {"parts": given(Annotated[list[answer], Lines()], "the answers to combine")},  # type: ignore[valid-type]
        answer_fields(user, reasoning),
    )
