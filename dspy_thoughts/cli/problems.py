"""Read the problems that a command works on: from its data, its arguments, or the task itself."""

import dspy

from dspy_thoughts.cli.options import INVENTED
from dspy_thoughts.cli.output import errors
from dspy_thoughts.cli.resolve import columns_from, folders_from
from dspy_thoughts.data.cells import FieldType
from dspy_thoughts.data.examples import invent_examples, problem_id, read_examples
from dspy_thoughts.data.given_states import problems_in_traces
from dspy_thoughts.data.splits import SHARES, Splits, split
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.search.tasks import Values, defines

# With fewer validation problems than this, even a large gain may be rejected as chance.
INVENTED_VAL = 16
# Listed moves are labelled with no model, and it takes about this many problems to train an evaluator on them.
INVENTED_TRAIN = 200


def problems(
    program: SearchModule,
    data: str | None,
    columns: list[str] | None,
    seed: int,
    part: str | None,
    invented: int,
    files: list[str] | None = None,
) -> list[dspy.Example]:
    if part not in (None, "train", "val", "test"):
        raise ValueError(f"--split is train, val or test, not {part!r}.")
    if data:
        examples = read_examples(data, program.task, columns=columns_from(columns), files=folders_from(files, data))
    else:
        examples = invent_examples(program.task, invented, seed)
    outputs = program.signature.output_fields
    with_gold = {example.get("split") for example in examples if any(name in example for name in outputs)}
    if with_gold and (withheld := {example.get("split") for example in examples} - with_gold - {None}):
        errors.print(f"Leaving out the split {', '.join(sorted(map(str, withheld)))}, which has no right answers.")
        examples = [example for example in examples if example.get("split") not in withheld]
    if part and not (examples := getattr(split(examples), part)):
        raise ValueError(f"No problem falls in the {part} split.")
    return examples


def splits(
    program: SearchModule,
    data: str | None,
    columns: list[str] | None,
    seed: int,
    sizes: dict[str, int | None],
    states: str | None = None,
    files: list[str] | None = None,
) -> Splits:
    """Split the problems as `sizes` asks, inventing more if the task can.

    With no `data`, traces that hold their problems and answers serve.
    """
    traced = problems_in_traces(states, program) if states and not data else []
    parts = split(traced or problems(program, data, columns, seed, None, INVENTED, files))
    parts.check_size()
    for name, asked in sizes.items():
        own, size = getattr(parts, name), asked or _fewest_invented(program, name)
        if len(own) < size and not (data or traced):
            known, enough = set(map(problem_id, own)), INVENTED + 2 * size * sum(SHARES.values()) // SHARES[name]
            more = problems(program, None, None, seed, name, enough)
            own += [example for example in more if problem_id(example) not in known][: size - len(own)]
        if asked and len(own) < asked:
            errors.print(f"--{name} asks for {asked} problems, and only {len(own)} fall in that split.")
    return parts


def _fewest_invented(program: SearchModule, part: str) -> int:
    if part == "train" and defines(program.task, "moves"):
        return INVENTED_TRAIN
    return INVENTED_VAL if part == "val" else 0


def inputs_only(
    program: SearchModule, data: str, columns: list[str] | None, files: list[str] | None
) -> list[dspy.Example]:
    """Read a file's problems without any gold values, whose columns it need not have."""
    fields = program.signature.input_fields
    named = {name: column for name, column in columns_from(columns).items() if name in fields}
    examples = read_examples(data, program.task, columns=named, files=folders_from(files, data))
    return [example.inputs() for example in examples]


def inputs_from(program: SearchModule, words: list[str]) -> Values:
    """Parse values in the signature's order, or NAME=VALUE. A single input gets all the words."""
    fields = program.signature.input_fields
    named = dict(word.split("=", 1) for word in words if "=" in word and word.partition("=")[0] in fields)
    bare = [word for word in words if "=" not in word or word.partition("=")[0] not in fields]
    unnamed = [name for name in fields if name not in named]
    if len(unnamed) == 1 and bare:
        bare = [" ".join(bare)]
    if len(bare) > len(unnamed) or any(fields[name].is_required() for name in unnamed[len(bare) :]):
        raise ValueError(f"Give one value for each of {', '.join(fields)}: in that order, or as NAME=VALUE.")
    texts = named | dict(zip(unnamed, bare, strict=False))
    return {name: FieldType(fields[name].annotation).read(text, name) for name, text in texts.items()}
