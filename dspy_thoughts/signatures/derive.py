"""Build a role's signature from the user's fields and the role's own."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import dspy
from dspy.signatures.signature import ensure_signature, make_signature

from dspy_thoughts.lm.dspy_internals import default_instructions
from dspy_thoughts.search.tasks import Task, description

Signature = type[dspy.Signature]
Fields = Mapping[str, tuple[Any, Any]]

RESERVED_INPUTS = {"config", "lm", "signature", "demos", "self"}
RESERVED_OUTPUTS = {"search", "logprobs", "items", "values", "keys", "labels", "inputs", "completions", "get", "copy"}


def signature_of(task: Task) -> Signature:
    """Return the task's signature. The task's docstring follows any instruction that the signature has."""
    if getattr(task, "signature", None) is None:
        raise ValueError(f'{type(task).__name__} needs a signature, such as signature = "question -> answer".')
    signature = ensure_signature(task.signature)
    if not signature.input_fields or not signature.output_fields:
        raise ValueError("A signature needs at least one input and one output.")
    for name in signature.fields:
        if name in (RESERVED_INPUTS if name in signature.input_fields else RESERVED_OUTPUTS):
            raise ValueError(f"The field name {name!r} is taken by DSPy or by the search's result. Rename that field.")
    if not (docstring := description(task)):
        return signature
    if signature.instructions in (default_instructions(signature), docstring):
        return signature.with_instructions(docstring)
    return signature.with_instructions(f"{signature.instructions}\n{docstring}")


def inputs_of(signature: Signature) -> Fields:
    return {name: (field.annotation, deepcopy(field)) for name, field in signature.input_fields.items()}


def outputs_of(signature: Signature) -> Fields:
    return {name: (field.annotation, deepcopy(field)) for name, field in signature.output_fields.items()}


def derive(role: str, user: Signature, instruction: str, *groups: Fields) -> Signature:
    """Build a signature with the groups' fields in order. The user's instruction, which roles share, is first."""
    fields: dict[str, tuple[Any, Any]] = {}
    for group in groups:
        if clash := sorted(fields.keys() & group.keys()):
            raise ValueError(f"The field name {clash[0]!r} is taken by the {role.lower()}. Rename that field.")
        fields |= group
    # A Yes/No evaluator may come to be asked on another scale.
    if "promising" in fields and (clash := sorted(fields.keys() & {"verdict", "rating"})):
        raise ValueError(f"The field name {clash[0]!r} is taken by the evaluator. Rename that field.")
    answers = user.output_fields.keys() <= fields.keys()
    if not answers:  # Adapters would write each past turn in this role's fields, and so lose its answer.
        fields = {name: (Any if kind is dspy.History else kind, field) for name, (kind, field) in fields.items()}
    return make_signature(fields, f"{user.instructions if answers else goal_of(user)}\n{instruction}".strip(), role)


def goal_of(user: Signature) -> str:
    """Return the user's instruction. DSPy's default one would tell a role to produce fields that are not its job."""
    if user.instructions != default_instructions(user):
        return user.instructions
    inputs, outputs = (" and ".join(side).replace("_", " ") for side in (user.input_fields, user.output_fields))
    return f"The goal is the right {outputs} for the {inputs}."


def given(annotation: Any, desc: str) -> tuple[Any, Any]:
    return annotation, dspy.InputField(desc=desc)


def wanted(annotation: Any, desc: str | None = None, **constraints: Any) -> tuple[Any, Any]:
    return annotation, dspy.OutputField(**({"desc": desc} if desc else {}), **constraints)
