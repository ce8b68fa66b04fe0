"""The files of a tuning's MLflow run that a later tuning reads."""

import gzip
import json
from collections.abc import Mapping

from pydantic import BaseModel

from dspy_thoughts.lm.dspy_internals import Responses, response_from_dict, response_to_dict
from dspy_thoughts.optimize.prompts.compiler import CompiledRole

PROGRAM, REPORT, LEARNT, REPLIES = "program.json", "report.json", "learnt.json", "replies.json.gz"
FORMAT = 1


class Learnt(BaseModel):
    """What a later tuning can start from, besides the trials and the replies."""

    format: int = FORMAT
    """Of this file, and of the replies beside it."""
    roles: dict[str, CompiledRole] = {}
    """By `PATH.ROLE`."""
    baselines: dict[str, CompiledRole] = {}
    train: list[str] = []
    """The ids of the training problems."""


def packed(replies: Mapping[str, Responses]) -> bytes:
    plain = {key: [response_to_dict(response) for response in own] for key, own in replies.items()}
    return gzip.compress(json.dumps(plain, default=str).encode(), compresslevel=1)


def unpacked(file: bytes) -> dict[str, Responses]:
    return {key: list(map(response_from_dict, own)) for key, own in json.loads(gzip.decompress(file)).items()}
