"""Convert a search's first argument, which is a signature, a task or a user's module."""

from typing import Any

import dspy

from dspy_thoughts.search.tasks import Task


def as_task(task: Any) -> Task:
    if isinstance(task, type) and issubclass(task, Task):
        return task()
    if isinstance(task, Task):
        return task
    if not isinstance(task, str) and not (isinstance(task, type) and issubclass(task, dspy.Signature)):
        raise ValueError(f"A search takes a DSPy signature, a task or a module, and {task!r} is none of them.")
    plain = Task()
    plain.signature = task
    return plain


def as_module(module: Any) -> dspy.Module | None:
    """Return a module as it is, an instance for a module's class, and None for anything else."""
    if isinstance(module, type) and issubclass(module, dspy.Module):
        return module()
    return module if isinstance(module, dspy.Module) else None


def task_of_module(module: dspy.Module, signature: Any) -> Task:
    """Make a task from the signature or task that is given with a module, or else from its own."""
    if signature is None and isinstance(module, dspy.ChainOfThought):
        signature = module.predict.signature.delete("reasoning")
    if signature is None and isinstance(own := getattr(module, "task", None), Task):
        signature = own
    if (signature := signature or getattr(module, "signature", None)) is None:
        raise ValueError(
            f"{type(module).__name__} has no signature, so say what it takes and gives, as in "
            'signature="question -> answer". On the command line, give that as the target, with --module.'
        )
    return as_task(signature)
