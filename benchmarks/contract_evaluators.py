"""Compile a prompted evaluator on a REAL model, for the values that the fine-tuned generator of `contracts.py` gives.

SmolLM3-3B is the evaluator, and also writes MIPROv2's and GEPA's instructions. The generator and the merge rules stay
as they are. Each evaluator is calibrated on the validation contracts, the untuned one too.

    python benchmarks/contract_evaluators.py $DATA untuned|labeled|mipro|gepa
"""

import logging
from pathlib import Path
from typing import Any, Literal

import dspy
import typer

import dspy_thoughts as dt
import nda
from contracts import SPACE, tune
from dspy_thoughts.data.examples import examples_for
from dspy_thoughts.eval.evaluation import Scorer
from dspy_thoughts.eval.evaluator import Valued
from dspy_thoughts.eval.running import client_for
from dspy_thoughts.eval.states import auroc_estimate, judged
from dspy_thoughts.lm.models import make_lm
from dspy_thoughts.optimize.finetuning import HELD_OUT
from dspy_thoughts.optimize.labels.collect import Labeller
from dspy_thoughts.optimize.labels.labels import Policy
from dspy_thoughts.optimize.search_path import SearchPath
from dspy_thoughts.roles.evaluators.base import ScoringContext
from programs import keep_program, load_program, scratch_folder
from recording import SMOL_3B, recording
from tables import table

Method = Literal["untuned", "labeled", "mipro", "gepa"]
TITLES: dict[Method, str] = {"untuned": "Untuned", "labeled": "`labeled`", "mipro": "`mipro`", "gepa": "`gepa`"}
PROBE = "The probe, with no call"
# Each value costs the evaluator a second, so it is validated on these few contracts.
VAL, DEMOS = 6, 8
FIXED = SPACE | {"generator.prompt": ["untuned"], "aggregator.prompt": ["untuned"]}


def teleprompter(method: Method) -> Any:
    """The named `mipro` and `gepa` would take hours here, so these are smaller. With no demos, only calibrating is left."""
    writer = make_lm(SMOL_3B).copy(max_tokens=300)
    return {
        "untuned": dspy.LabeledFewShot(k=0),
        "labeled": "labeled",
        "mipro": dspy.MIPROv2(
            pair_f1, writer, writer, auto=None, num_candidates=3, max_bootstrapped_demos=4, max_labeled_demos=DEMOS
        ),
        "gepa": dspy.GEPA(lambda *_: 0, max_metric_calls=200, reflection_lm=writer),
    }[method]
