"""Run a Python program in a child process, with limits on its time, memory and output. Not a security boundary."""

import os
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

SECONDS, MEMORY_BYTES, OUTPUT_BYTES = 5, 1 << 30, 1 << 20

# The child lowers its own limits, since `preexec_fn` is not thread-safe.
START = """
import resource, runpy, sys
for name, most in zip(("CPU", "AS", "FSIZE", "CORE"), map(int, sys.argv[1:])):
    if name != "AS" or sys.platform != "darwin":
        resource.setrlimit(getattr(resource, f"RLIMIT_{name}"), (most, most))
runpy.run_path("program.py", run_name="__main__")
"""


def run_in_child_process(program: str) -> str:
    """Return what the program printed, errors included. It gets an empty folder, no input, and no environment."""
    if os.name != "posix":
        raise ValueError("A child process can be limited only on Linux and macOS. Give Code a sandbox of your own.")
    limits = map(str, (SECONDS, MEMORY_BYTES, OUTPUT_BYTES, 0))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, tempfile.TemporaryFile() as output:
        Path(folder, "program.py").write_text(program, "utf-8")
        child = subprocess.Popen(
            [sys.executable, "-I", "-u", "-X", "utf8", "-c", START, *limits],
            cwd=folder,
            env={},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            with suppress(subprocess.TimeoutExpired):
                child.wait(2 * SECONDS)  # On a busy machine, wall time exceeds CPU time.
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()
        output.seek(0)
        return output.read(OUTPUT_BYTES).decode(errors="replace")
