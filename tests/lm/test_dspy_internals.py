"""DSPy's private names are used in one file, which checks them when it is imported."""

import ast
import re
import runpy
from collections import namedtuple
from pathlib import Path

import dspy
import pytest

from dspy_thoughts.lm import dspy_internals

INTERNALS = Path(dspy_internals.__file__)
PACKAGE = INTERNALS.parents[1]
# An underscored module or name, or the machinery behind `dspy.LM`, `dspy.settings` and `dspy.Parallel`.
PRIVATE_IMPORT = re.compile(r"dspy\.(clients\.|dsp\.|utils\.(parallelizer|callback_context)|(.*\.)?_)")


@pytest.mark.parametrize(
    "name",
    [
        "dspy.clients.execution._price_result",
        "dspy._vendor.lm15.providers.base.BaseProviderLM._http_error",
        "dspy.utils.parallelizer.ParallelExecutor.execute",
    ],
)
def test_a_name_that_has_moved_is_reported_with_dspys_version(monkeypatch, name):
    monkeypatch.delattr(name)
    with pytest.raises(ImportError, match=f"DSPy {dspy.__version__}: .*{name.rpartition('.')[2]}"):
        runpy.run_path(str(INTERNALS))


@pytest.fixture(scope="module")
def dspys_names():
    """The underscored names that DSPy defines as attributes or methods, or uses as keys."""
    source = "".join(file.read_text() for file in Path(dspy.__file__).parent.rglob("*.py"))
    names = re.findall(r"""(?:self\.|def |")(_[a-z_]\w*)""", source)
    return {name for name in names if not name.endswith("__")} - set(dir(namedtuple("Any", [])))


def own_names(trees):
    """The names that the package defines, apart from methods of its subclasses of DSPy's adapters and models."""
    names = set()
    for node in (node for tree in trees for node in ast.walk(tree)):
        match node:
            case ast.Attribute(value=ast.Name(id="self"), attr=name, ctx=ast.Store()):
                names.add(name)
            case ast.AnnAssign(target=ast.Name(id=name)):
                names.add(name)
            case ast.ClassDef() if not any(ast.unparse(base).endswith(("Adapter", "LM")) for base in node.bases):
                names.update(method.name for method in node.body if hasattr(method, "name"))
    return names


def private_uses(tree, private_names):
    """Yield each private import, attribute or key, and each assignment to an attribute of something in DSPy."""
    for node in ast.walk(tree):
        match node:
            case ast.ImportFrom(module=module, names=names):
                yield from filter(PRIVATE_IMPORT.match, (f"{module}.{alias.name}" for alias in names))
            case ast.Import(names=names):
                yield from filter(PRIVATE_IMPORT.match, (alias.name for alias in names))
            case ast.Attribute(ctx=ast.Store()) if ast.unparse(node).startswith("dspy."):
                yield ast.unparse(node)
            case ast.Attribute(attr=name) | ast.Constant(value=str(name)) if name in private_names:
                yield name


def test_no_other_file_uses_dspys_private_names(dspys_names):
    trees = {file: ast.parse(file.read_text()) for file in PACKAGE.rglob("*.py") if file != INTERNALS}
    private = dspys_names - own_names(trees.values())
    assert not [(file.name, use) for file, tree in trees.items() for use in private_uses(tree, private)]


@pytest.mark.parametrize(
    "line",
    [
        "from dspy._vendor import lm15",
        "from dspy.utils.callback import _get_active_callbacks",
        "import dspy.clients.execution",
        "module._compiled = False",
        "getattr(example, '_input_keys')",
        "dspy.Evaluate.__call__ = patched",
    ],
)
def test_each_kind_of_private_use_is_found(dspys_names, line):
    assert list(private_uses(ast.parse(line), dspys_names))
