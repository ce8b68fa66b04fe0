"""Against llama.cpp's real server, running SmolLM2-135M."""

import json
import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import dspy
import pytest
from dspy.utils.exceptions import LMError
from typer.testing import CliRunner

import dspy_thoughts as dt
from dspy_thoughts.cli.app import app
from dspy_thoughts.tasks import Game24

pytestmark = [pytest.mark.llama_server, pytest.mark.usefixtures("workdir")]

KEY, MODEL, CONTEXT = "canary-key", "hosted_vllm/smol", 1024
GAME = ["game24", "--model", MODEL, "--set", "use_moves=true", "--set", "adapter=compact", "--set", "max_tokens=4"]


def write_gguf(path):
    import gguf
    from huggingface_hub import snapshot_download
    from safetensors.torch import load_file

    folder = Path(
        snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "model.safetensors"])
    )
    config, words, chat = (
        json.loads((folder / f"{n}.json").read_text()) for n in ("config", "tokenizer", "tokenizer_config")
    )
    writer = gguf.GGUFWriter(path, "llama")
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    tokens = sorted(vocab := words["model"]["vocab"], key=vocab.get)
    special = {token["content"] for token in words["added_tokens"]}
    facts = {
        "block_count": config["num_hidden_layers"],
        "context_length": config["max_position_embeddings"],
        "embedding_length": config["hidden_size"],
        "feed_forward_length": config["intermediate_size"],
        "head_count": heads["q_proj"],
        "head_count_kv": heads["k_proj"],
        "rope_freq_base": float(config["rope_theta"]),
        "layer_norm_rms_eps": config["rms_norm_eps"],
        "tokenizer_model": "gpt2",
        "tokenizer_pre": "smollm",
        "token_list": tokens,
        "token_types": [gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens],
        "token_merges": words["model"]["merges"],
        "bos_token_id": config["bos_token_id"],
        "eos_token_id": config["eos_token_id"],
        "add_bos_token": False,
        "chat_template": chat["chat_template"],
    }
    for name, value in facts.items():
        getattr(writer, f"add_{name}")(value)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in load_file(folder / "model.safetensors").items():
        if count := heads.get(name.split(".")[-2]):  # llama.cpp rotates neighbouring rows, and transformers halves.
            tensor = tensor.reshape(count, 2, -1, tensor.shape[1]).transpose(1, 2).reshape(tensor.shape)
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), tensor.float().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@contextmanager
def serving(weights):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        url = f"http://127.0.0.1:{(port := spare.getsockname()[1])}"
    options = f"--host 127.0.0.1 --port {port} --api-key {KEY} --parallel 4 --ctx-size {4 * CONTEXT} --threads 1"
    with subprocess.Popen(["llama-server", "--model", weights, *options.split()]) as process:
        try:
            while not _is_up(url):
                assert process.poll() is None
                time.sleep(0.2)
            yield f"{url}/v1", process
        finally:
            process.kill()


def _is_up(url):
    with suppress(OSError), urllib.request.urlopen(f"{url}/health"):
        return True
    return False


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    write_gguf(path := tmp_path_factory.mktemp("model") / "smol.gguf")
    return path


@pytest.fixture(scope="module")
def url(weights):
    with serving(weights) as (url, _):
        yield url


def tree(url, **settings):
    lm = dspy.LM(MODEL, api_base=url, api_key=KEY, cache=False)
    return dt.TreeOfThoughts(
        "question -> answer", lm=lm, adapter="compact", **{"max_tokens": 40, "max_depth": 2} | settings
    )


def test_a_search_gets_values_from_log_probabilities_and_reports_cached_tokens(url):
    game = dt.TreeOfThoughts(Game24(), lm=tree(url).lm, adapter="compact", use_moves=True, beam_width=1, max_tokens=4)
    search = game(numbers="1 1 4 6").search
    scores = {thought.score for thought in search.graph.thoughts if thought.score is not None}
    assert scores - {0, 0.5, 1} and search.cached_tokens and search.tokens > search.calls


def test_caps_on_tokens_and_time_hold(url):
    search = tree(url, branching=32, budget=dt.Budget(tokens=3000))(question="Name a river.").search
    assert search.stop_reason == "max_tokens" and 0 < search.sent_tokens <= 3000
    slow = tree(url, branching=8, max_tokens=100, budget=dt.Budget(seconds=1))
    assert slow(question="Tell a long story.").search.stop_reason == "max_seconds"


def test_a_reply_goes_on_from_its_start(url):
    program = dt.Direct("question -> answer", lm=tree(url).lm, adapter="compact", max_tokens=200, temperature=0)
    program.generator.update_config(reply_start="The capital of France is", temperature=0)
    answer = program(question="What is the capital of France?").answer
    assert answer.startswith("The capital of France is Paris") and answer.count("The capital") == 1
    assert program.lm.history[-1]["request"].config.extensions["continue_final_message"]


def test_a_prompt_past_the_context_ends_its_branch(url):
    assert "too_long" in tree(url)(question="word " * 5 * CONTEXT).search.bad_replies


def test_a_bad_key_gets_one_line(url, monkeypatch):
    monkeypatch.setenv("HOSTED_VLLM_API_KEY", "wrong-key")
    result = CliRunner().invoke(app, ["solve", *GAME, "--api-base", url, "4 5 6 10"])
    assert result.exit_code == 1 and len(result.stderr.splitlines()) == 1 and "API Key" in result.stderr


def test_a_tuning_is_saved_with_no_key_or_address_and_answers(url, monkeypatch, tmp_path):
    monkeypatch.setenv("HOSTED_VLLM_API_KEY", KEY)
    rows = ["1 1 3 8,train", "1 1 4 6,train", "2 2 2 3,val", "3 3 3 3,val", "4 4 4 4,test", "6 6 6 6,test"]
    Path("few.csv").write_text("\n".join(["numbers,split", *rows]))
    small = "--data few.csv --budget calls=200 --trials 2 --candidates 1 --demos 2 --set beam_width=1 --no-baselines"
    options = f"--api-base {url} --out {tmp_path}/t.json {small}"
    tuning = CliRunner().invoke(app, ["optimize", *GAME, *options.split()])
    assert tuning.exit_code == 0, tuning.output
    assert not any(secret in (tmp_path / "t.json").read_text() for secret in (KEY, "127.0.0.1"))
    solved = CliRunner().invoke(app, ["solve", f"{tmp_path}/t.json", "4 5 6 10", "--api-base", url, "--json"])
    assert json.loads(solved.stdout)["calls_by_model"].keys() == {MODEL}


def test_a_server_that_is_killed_in_an_evaluation_gives_no_score(weights):
    with (
        serving(weights) as (url, process),
        pytest.raises(LMError),
        dt.watch(lambda thought: thought.depth and process.kill()),
    ):
        dt.evaluate(tree(url), [{"question": f"What is {n} + 1?", "answer": n + 1} for n in range(20)])
