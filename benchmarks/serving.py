"""A real vLLM server on loopback, for benchmarks and tests."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from urllib.request import urlopen

import torch


@contextmanager
def vllm_server(model, *flags, **environment):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "vllm.entrypoints.openai.api_server", "--model", str(model), *flags]
    command += ["--host", "127.0.0.1", "--port", str(port), "--disable-uvicorn-access-log"]
    command += ["--no-enable-chunked-prefill"] * (not torch.cuda.is_available())  # See `VLLMEngine.start`.
    server = subprocess.Popen(command, env=os.environ | environment, start_new_session=True)
    url = f"http://127.0.0.1:{port}"
    try:
        deadline = time.monotonic() + 600
        while not _answers(url):
            if server.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError("The vLLM server did not start.")
            time.sleep(0.5)
        yield url
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def _answers(url):
    with suppress(OSError), urlopen(f"{url}/health", timeout=5):
        return True
    return False
