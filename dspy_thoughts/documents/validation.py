"""Turn a merged record into the user's types, so that one bad value costs as little as it can."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pydantic import ConfigDict, TypeAdapter, ValidationError

from dspy_thoughts.documents.annotations import Outputs
from dspy_thoughts.records.fields import ROOT, FieldPath


class Fault(NamedTuple):
    location: tuple[Any, ...]
    message: str

    def __str__(self) -> str:
        return f"{'.'.join(map(str, self.location))} {self.message}."


def validate(outputs: Outputs, values: Mapping[str, Any]) -> tuple[dict[str, Any], list[Fault]]:
    """Return the outputs that are valid, and the faults of the others."""
    valid, faults = {}, []
    for name, kind in outputs.items():
        # In a list, since a model or a dataclass by itself takes no configuration.
        adapter = TypeAdapter(list[kind], config=ConfigDict(arbitrary_types_allowed=True))  # type: ignore[valid-type]
        try:
            [valid[name]] = adapter.validate_python([values.get(name)], strict=False, by_name=True, by_alias=False)
        except ValidationError as error:
            for own in error.errors():
                is_absent = own["input"] is None or own["type"] == "missing"
                message = "was not found" if is_absent else f"is invalid: {own['msg']}"
                faults.append(Fault((name, *own["loc"][1:]), message))
    return valid, faults


def without_bad_items(values: Mapping[str, Any], faults: Sequence[Fault]) -> dict[str, list[Any]]:
    """Return, by name, each list that has a faulty item, with only its other items."""
    lists: dict[str, list[Any]] = {}
    bad: dict[str, set[int]] = defaultdict(set)
    for fault in faults:
        value: Any = values
        path: FieldPath = ROOT
        for key in fault.location:  # It may also name a union's member.
            if isinstance(value, list) and isinstance(key, int):
                lists[path.name] = value
                bad[path.name].add(key)
                break
            if isinstance(value, dict) and key in value:
                value, path = value[key], path.child(key)
    return {name: [item for n, item in enumerate(items) if n not in bad[name]] for name, items in lists.items()}
