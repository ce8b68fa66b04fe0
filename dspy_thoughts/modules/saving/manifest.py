"""The saved form of a program: DSPy's state file, plus what it takes to rebuild the module around it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import dspy
from dspy.utils.saving import get_dependency_versions
from pydantic import BaseModel, Field
from pydantic_core import to_json

from dspy_thoughts.lm.lora import Lora
from dspy_thoughts.lm.names import ModelName
from dspy_thoughts.modules.context import Saveable
from dspy_thoughts.modules.react import LimitedReAct
from dspy_thoughts.modules.saving.files import write_whole
from dspy_thoughts.roles.base import Role
from dspy_thoughts.search.tasks import Task, class_name
from dspy_thoughts.signatures.types import SignatureSpec

FORMAT = 5


class Manifest(BaseModel):
    """Stored under `metadata.dspy_thoughts`. Its class names are only compared, never imported."""

    format: int
    module: str
    task: str | None
    signature: SignatureSpec
    roles: dict[str, list[str]]
    """Each predictor's field names. DSPy's own state matches fields by position."""
    searched: str | None = Field(None, exclude_if=lambda name: not name)
    """The class of the user's module."""
    tools: dict[str, list[str]] = Field({}, exclude_if=lambda tools: not tools)
    """Each tool's arguments."""
    react: dict[str, Any] = Field({}, exclude_if=lambda limits: not limits)
    """The limits of a ReAct baseline, which is built again from its tools."""

    @classmethod
    def of(cls, program: Saveable) -> "Manifest":
        roles = dict(program.named_predictors())
        agent = program.generator if isinstance(getattr(program, "generator", None), LimitedReAct) else None
        return cls(
            format=FORMAT,
            module=class_name(type(program)),
            task=None if type(program.task) is Task else class_name(type(program.task)),
            signature=SignatureSpec.of(program.signature),
            roles={name: list(role.signature.fields) for name, role in roles.items()},
            searched=class_name(type(program.generator)) if program.searches_a_module else None,
            tools={tool.name: list(tool.args) for tool in (agent.given_tools if agent else program.tools)},
            react=agent.limits if agent else {},
        )


def write_program(program: Saveable, path: Path) -> None:
    if path.suffix != ".json":
        raise ValueError(f"A program is saved as JSON, so {path} must end in .json.")
    content, files = json_and_files(program)
    for name, weights in files.items():  # First, so that the JSON never refers to a missing file.
        write_whole(path.with_name(name), weights)
    write_whole(path, content)


def weights_files(program: Saveable) -> dict[str, bytes]:
    """Return the files that are saved beside a search's JSON, by name."""
    return _state_and_files(program)[1]


def program_json(program: Saveable) -> bytes:
    """Serialize a search to the content of its file."""
    return json_and_files(program)[0]


def read_loras(state: dict[str, Any], folder: Path) -> None:
    """Put the weights of a program's fine-tuned models back into its state."""
    for model in _fine_tuned_models(state):
        model["lora"] = Lora(**model["lora"]).read_from(folder).model_dump(mode="json")


def json_and_files(program: Saveable) -> tuple[bytes, dict[str, bytes]]:
    """Return the content of a search's file, and the files that are saved beside it."""
    metadata = {"dependency_versions": get_dependency_versions(), "dspy_thoughts": Manifest.of(program)}
    state, files = _state_and_files(program)
    return to_json(state | {"metadata": metadata}, indent=2) + b"\n", files


def _state_and_files(program: Any) -> tuple[dict[str, Any], dict[str, bytes]]:
    """Return the program's state with its weights taken out, and those weights by their files' names."""
    bare = program.deepcopy()
    if not (program.tuning.model or program.models) and dspy.settings.lm:
        bare.tuning.model = ModelName.of(dspy.settings.lm)
    files = {name: file for _, role in bare.named_sub_modules(Role) for name, file in role.pop_files().items()}
    state = bare.dump_state()
    for model in _fine_tuned_models(state):
        lora, model["lora"]["safetensors"] = Lora(**model["lora"]), None
        files |= {lora.file_name: lora.safetensors} if lora.safetensors else {}
    return state, files


def _fine_tuned_models(state: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield the saved names that have an adapter: of a predictor's model, and of a search's own."""
    for part in state.values():
        models = [part.get("lm"), part.get("model"), *part.get("models", [])]
        yield from (model for model in models if isinstance(model, dict) and model.get("lora"))
