"""Independent paths, until the task confirms one. It is the simple rival of a search that has a checker."""

from random import Random

from dspy_thoughts.search.tree import Tree


def independent_paths(tree: Tree) -> None:
    """Each step is a fresh sample. No evaluator steers: a path takes the first legal step that is proposed."""
    rng = Random(f"{tree.settings.seed} {tree.root.text}")
    for _ in range(tree.settings.iterations):
        thought = tree.root
        while not tree.is_leaf(thought):
            proposed = tree.resample(thought)
            known = tree.children(thought)
            if not known:
                break
            thought = proposed[0] if proposed else rng.choice(known)
