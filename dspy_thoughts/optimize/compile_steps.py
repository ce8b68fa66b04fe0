"""The steps that compile a role. Each takes the role so far, and returns it with better candidates."""

from dataclasses import dataclass
from typing import Protocol

from dspy_thoughts.optimize.prompts.compiler import CompiledRole, RoleCompiler, Variants
from dspy_thoughts.optimize.search_path import SearchPath


class Step(Protocol):
    @property
    def is_idle(self) -> bool:
        """Whether it is known to have nothing to do."""

    def checkpoint_name(self, role: str, so_far: CompiledRole) -> str: ...

    def compile(
        self, compiler: RoleCompiler, target: SearchPath, name: str, so_far: CompiledRole
    ) -> CompiledRole | None:
        """`target` holds the best candidate so far. None leaves the role as it is."""


@dataclass(frozen=True)
class PromptStep:
    """Runs teleprompters, and keeps the candidates that validate best."""

    variants: Variants = ()
    is_idle = False

    def checkpoint_name(self, role: str, so_far: CompiledRole) -> str:
        return f"role/{role}"

    def compile(self, compiler: RoleCompiler, target: SearchPath, name: str, so_far: CompiledRole) -> CompiledRole:
        return compiler.compile(target, name, self.variants)
