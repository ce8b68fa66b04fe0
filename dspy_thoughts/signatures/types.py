"""Write a signature down and rebuild it, without importing or evaluating anything that the text names."""

import ast
from datetime import date, datetime
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import dspy
from dspy.adapters.types.base_type import CUSTOM_TYPE_START_IDENTIFIER
from dspy.signatures.signature import make_signature
from pydantic import BaseModel

from dspy_thoughts.parsing.python import parse_python
from dspy_thoughts.signatures.derive import Signature

BUILT_IN = {kind.__name__: kind for kind in (str, int, float, bool, list, dict, set, tuple, date, datetime)} | {
    "Any": Any
}


class FieldSpec(BaseModel):
    name: str
    type: str
    desc: str
    plain: bool
    """False if it has a default or a constraint, which only the user's own signature can restore."""


class SignatureSpec(BaseModel):
    instructions: str
    inputs: list[FieldSpec]
    outputs: list[FieldSpec]

    @classmethod
    def of(cls, signature: Signature) -> "SignatureSpec":
        inputs, outputs = (
            [
                FieldSpec(
                    name=name,
                    type=type_name(field.annotation),
                    desc=field.json_schema_extra["desc"],
                    plain=field.is_required() and not field.metadata,
                )
                for name, field in fields.items()
            ]
            for fields in (signature.input_fields, signature.output_fields)
        )
        return cls(instructions=signature.instructions, inputs=inputs, outputs=outputs)

    def __str__(self) -> str:
        return " -> ".join(", ".join(f"{f.name}: {f.type}" for f in side) for side in (self.inputs, self.outputs))

    def build(self) -> Signature:
        if CUSTOM_TYPE_START_IDENTIFIER in str(self):  # Adapters write names and types beside the inputs.
            raise ValueError("its fields' names or types hold DSPy's marker of an attachment")
        fields = {}
        for side, kind in ((self.inputs, dspy.InputField), (self.outputs, dspy.OutputField)):
            for field in side:
                if not field.plain:
                    raise ValueError(f"its field {field.name!r} has a default or a constraint")
                fields[field.name] = (named_type(field.type), kind(desc=field.desc))
        return make_signature(fields, self.instructions)


def type_name(annotation: Any) -> str:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        return " | ".join(map(type_name, arguments))
    if origin is Literal:
        return f"Literal[{', '.join(map(repr, arguments))}]"
    if origin:
        return f"{type_name(origin)}[{', '.join(map(type_name, arguments))}]" if arguments else type_name(origin)
    return {NoneType: "None", ...: "..."}.get(annotation) or getattr(annotation, "__name__", type(annotation).__name__)


def named_type(text: str) -> Any:
    try:
        return _type(parse_python(text, mode="eval").body)
    except (SyntaxError, TypeError, ValueError):
        raise ValueError(f"its type {text} is not a built-in one") from None


def _type(node: ast.expr) -> Any:
    match node:
        case ast.Name(id=name) if name in BUILT_IN:
            return BUILT_IN[name]
        case ast.Constant(value=value) if value is None or value is ...:
            return value
        case ast.BinOp(left=left, op=ast.BitOr(), right=right):
            return _type(left) | _type(right)
        case ast.Subscript(value=ast.Name(id="Literal"), slice=values):
            return Literal[ast.literal_eval(values)]
        case ast.Subscript(value=origin, slice=arguments):
            return _type(origin)[_type(arguments)]
        case ast.Tuple(elts=items):
            return tuple(map(_type, items))
    raise ValueError(node)
