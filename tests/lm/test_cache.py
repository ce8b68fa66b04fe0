"""The cache knows which server answered, keeps no outage, and is bounded in memory."""

import json

import dspy
import pytest
from dspy.clients.cache import Cache
from typer.testing import CliRunner

from dspy_thoughts import Direct
from dspy_thoughts.cli.app import app
from dspy_thoughts.lm import cache
from fakes.scripted import scripted
from fakes.server import Server

SUM = "question -> answer: int"


def test_two_servers_share_no_reply_under_one_name():
    with Server(lambda call: "3") as right, Server(lambda call: "4") as wrong:
        models = [dspy.LM("hosted_vllm/default", api_base=server.url) for server in (right, wrong, right)]
        preds = [Direct(SUM, lm=lm, adapter="compact")(question="1 + 2") for lm in models]
    assert [(pred.answer, pred.search.sent_calls) for pred in preds] == [(3, 1), (4, 1), (3, 0)]


@pytest.mark.usefixtures("workdir")
def test_a_command_does_not_take_another_checkpoints_replies_from_the_same_address(tmp_path):
    (data := tmp_path / "sums.csv").write_text("question,answer\n1 + 2,3\n")
    replies = iter("34")
    with Server(lambda call: next(replies)) as server:
        options = f"--method direct --set adapter=compact --model hosted_vllm/default --api-base {server.url} --json"
        runs = [CliRunner().invoke(app, ["eval", SUM, "--data", str(data), *options.split()]) for _ in range(2)]
    assert [json.loads(run.stdout)["score"]["mean"] for run in runs] == [1, 0]


def test_an_outage_is_not_kept():
    replies = iter(["", "3"])
    with Server(lambda call: next(replies)) as server:
        program = Direct(SUM, lm=server.lm(cache=True), adapter="compact")
        assert [program(question="1 + 2").answer for _ in range(3)] == [None, 3, 3]


def test_memory_holds_only_the_latest_replies(monkeypatch):
    monkeypatch.setattr(cache, "MAX_REPLIES_IN_MEMORY", 10)
    before, program = len(dspy.cache.memory_cache), Direct(SUM, lm=scripted(lambda call: "3", cache=True))
    sent = [program(question=str(n)).search.sent_calls for n in [*range(40), 39]]
    assert len(dspy.cache.memory_cache) <= before + 10 and sent == [1] * 40 + [0]


def test_the_disk_cache_keeps_few_pages_in_memory(monkeypatch, tmp_path):
    monkeypatch.setattr(cache, "MAX_REPLIES_IN_MEMORY", 10)
    monkeypatch.setattr(dspy, "cache", Cache(True, True, str(tmp_path), disk_size_limit_bytes=10**9))
    lm = scripted(lambda call: "3")
    for n in range(10):
        cache.put(lm, {"number": n}, "A reply.")
    shards = dspy.cache.disk_cache._shards
    assert {shard._sql("PRAGMA cache_size").fetchone()[0] for shard in shards} == {cache.MAX_PAGES_PER_SHARD}
    assert {shard.reset("sqlite_cache_size") for shard in shards} == {8192}, "The stored setting is the user's."
