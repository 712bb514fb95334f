"""A reward that runs a solution's code against the unit tests of its problem.

    trl-search build --reward_func examples.unit_tests.passes_tests --dataset_name problems.jsonl ...

Each row has a `question` that asks for Python in a code block, and `tests`, a text of `assert` lines.

This is no sandbox. The model's code runs as you, and can read your files and reach your network. The subprocess only
keeps a crash or an endless loop out of the run. Use a container or a machine that holds nothing of value.
"""

import os
import re
import secrets
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

SECONDS = 10


def passes_tests(completions, tests, seconds=SECONDS, **columns):
    texts = [each if isinstance(each, str) else each[-1]["content"] for each in completions]
    return [float(_passes(text, checks, seconds)) for text, checks in zip(texts, tests, strict=True)]


def _passes(solution, tests, seconds):
    if not (blocks := re.findall(r"```(?:python)?\n(.*?)```", solution, re.DOTALL)):
        return False
    with tempfile.TemporaryDirectory() as folder:
        # Code that exits before the tests would pass by its status alone, so the last line leaves a file.
        done = Path(folder, secrets.token_hex())
        Path(folder, "solution.py").write_text(f"{blocks[-1]}\n\n{tests}\n\nopen({str(done)!r}, 'w')\n", "utf-8")
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        command = [sys.executable, "-I", "solution.py"]
        with subprocess.Popen(command, cwd=folder, start_new_session=True, **quiet) as process:
            with suppress(subprocess.TimeoutExpired):
                process.wait(seconds)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # With any processes that it started.
        return done.exists()
