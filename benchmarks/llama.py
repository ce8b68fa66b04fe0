"""llama.cpp's server as a rival, from the folder that `make llama` builds."""

import json
import os
import socket
import subprocess
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil


class Settings(NamedTuple):
    weights: str
    slots: int
    context: int
    """Of one slot."""
    flags: str = ""

    def __str__(self):
        return f"{self.weights} --parallel {self.slots} {self.flags}".strip()


class LlamaServer:
    def __init__(self, folder: Path, model: str, settings: Settings):
        with socket.create_server(("127.0.0.1", 0)) as spare:
            self.port = spare.getsockname()[1]
        self.settings, cores = settings, psutil.cpu_count(logical=False) or os.cpu_count()
        self._command = [
            *(folder / "build/bin/llama-server", "--model", folder / f"{Path(model).name}-{settings.weights}.gguf"),
            *f"--host 127.0.0.1 --port {self.port} --threads {cores} --threads-http {settings.slots + 4}".split(),
            *f"--parallel {settings.slots} --ctx-size {settings.slots * settings.context}".split(),
            *f"--no-cache-idle-slots {settings.flags}".split(),
        ]

    def __enter__(self):
        self._process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        while self._process.poll() is None:
            with suppress(OSError):
                self._post("/completion", prompt="Warm up.", n_predict=2)
                return self
            time.sleep(0.5)
        raise RuntimeError(f"The server did not start: {' '.join(map(str, self._command))}")

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

    def vote(self, prompts, samples, **options):
        """The number of reply tokens. A prompt's samples go in one request, so that it is computed once."""

        def ask(prompt):
            replies = self._post("/completion", prompt=prompt, n_cmpl=samples, **options)
            return sum(reply["tokens_predicted"] for reply in replies)

        with ThreadPoolExecutor(len(prompts)) as pool:
            return sum(pool.map(ask, prompts))

    def judge(self, prompts):
        """In order, so that each finds the one before it in its slot's prompt cache."""
        options = {"n_predict": 1, "temperature": 0, "n_probs": 5}
        return sum(self._post("/completion", prompt=prompt, **options)["tokens_predicted"] for prompt in prompts)

    def top_tokens(self, replies):
        """For each prompt and reply, the likeliest token at each place in the reply."""

        def follow(slot, prompt, reply):
            options = {"n_predict": 1, "temperature": 0, "id_slot": slot % self.settings.slots, "return_tokens": True}
            return [
                self._post("/completion", prompt=prompt + reply[:n], **options)["tokens"][0] for n in range(len(reply))
            ]

        with ThreadPoolExecutor(self.settings.slots) as pool:
            return list(pool.map(follow, range(len(replies)), *zip(*replies, strict=True)))

    def _post(self, path, **body):
        content = json.dumps({"cache_prompt": True, **body}).encode()
        request = urllib.request.Request(
            f"http://127.0.0.1:{self.port}{path}", content, {"Content-Type": "application/json"}
        )
        with urllib.request.urlopen(request) as reply:
            return json.load(reply)
