"""Read the `--rival` options."""

from pathlib import Path

import dspy

from dspy_thoughts.cli.resolve import module_named
from dspy_thoughts.loading import REGISTRY, load
from dspy_thoughts.modules.base import SearchModule


def rival_paths(items: list[str] | None) -> dict[str, str]:
    """Return each rival's path by its name. One with no name is known by its path."""
    paths: dict[str, str] = {}
    for item in items or []:
        is_named = "=" in item and not Path(item.partition(".py:")[0] + ".py" * (".py:" in item)).exists()
        name, path = map(str.strip, item.split("=", 1)) if is_named else (item, item)
        if not (_is_saved(path) or ".py:" in path):
            raise ValueError(f"--rival takes a saved .json, models:/NAME@ALIAS or file.py:name, not {path!r}.")
        if name in paths:
            raise ValueError(f"Two rivals are named {name!r}. Give each a name of its own, as in NAME=PATH.")
        paths[name] = path
    return paths


def load_rival(path: str, student: SearchModule, api_base: str | None) -> dspy.Module:
    if not _is_saved(path):
        return module_named(path)
    try:
        return load(path, api_base=api_base)
    except ValueError:
        pass  # A file cannot hold the user's own task, types, tools or module, so try the student's.
    module = student.generator if student.searches_a_module and not student.tools else None
    try:
        return load(path, task=student.task, module=module, tools=student.tools, api_base=api_base)
    except ValueError as error:
        raise ValueError(f"{error} For any other rival, build it in a Python file and give file.py:name.") from None


def _is_saved(path: str) -> bool:
    return path.endswith(".json") or path.startswith(REGISTRY)
