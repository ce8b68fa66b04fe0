"""Train a small evaluator on labelled states, and set it before the prompted one."""
