"""Real servers on loopback, for benchmarks and tests."""

import os
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from urllib.request import urlopen


def vllm_server(model, *flags, **environment):
    import torch  # Not at the top, where it would count against a job that is timed.

    command = [sys.executable, "-m", "vllm.entrypoints.openai.api_server", "--model", str(model), *flags]
    command += ["--no-enable-chunked-prefill"] * (not torch.cuda.is_available())  # See `VLLMEngine._options`.
    return _server([*command, "--disable-uvicorn-access-log"], environment)


def llama_cpp_server(file, *flags):
    return _server(["llama-server", "--model", str(file), *flags], {})


def vllm_counts(url, name):
    """The values of one of a vLLM server's metrics, for each data-parallel rank."""
    with urlopen(f"{url}/metrics") as reply:
        return [float(value) for value in re.findall(rf"^vllm:{name}{{\S* (\S+)", reply.read().decode(), re.MULTILINE)]


@contextmanager
def _server(command, environment):
    """Gives its address. Leaving the context kills it without warning."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [*command, "--host", "127.0.0.1", "--port", str(port)]
    server = subprocess.Popen(command, env=os.environ | environment, start_new_session=True)
    url = f"http://127.0.0.1:{port}"
    try:
        deadline = time.monotonic() + 600
        while not _answers(url):
            if server.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError("The server did not start.")
            time.sleep(0.2)
        yield url
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def _answers(url):
    with suppress(OSError), urlopen(f"{url}/health", timeout=5):
        return True
    return False
