import logging
import os
import socket

# The Hub's clients know only this address on loopback, which is held here and answers only while a test serves it.
_hub = socket.socket()
_hub.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
_hub.bind(("127.0.0.1", 0))
os.environ["HF_ENDPOINT"] = f"http://127.0.0.1:{_hub.getsockname()[1]}"

# Before any library reads them.
os.environ |= {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_OFFLINE": "1", "VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1"}
os.environ.setdefault("OMP_NUM_THREADS", "1")

import pytest  # noqa: E402

from tests import tiny  # noqa: E402


@pytest.fixture(scope="session", autouse=True)
def datasets_cache(tmp_path_factory):
    import datasets

    datasets.config.HF_DATASETS_CACHE = os.environ["HF_DATASETS_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def logging_as_imported():
    """A command sets up its own logging, which would outlast its test."""
    yield
    logger = logging.getLogger("trl_search")
    logger.handlers, logger.propagate = [], True
    logger.setLevel(logging.NOTSET)


@pytest.fixture
def tokenizer():
    return tiny.tokenizer()


@pytest.fixture(scope="session")
def model_dir(tmp_path_factory):
    """A random Llama with its tokenizer. Most of its rollouts end within a few dozen tokens."""
    return tiny.save(tmp_path_factory.mktemp("tiny-llama"), tiny.model("llama", brief=True), tiny.tokenizer())


@pytest.fixture(scope="session")
def vlm_dir(tmp_path_factory):
    return tiny.save(tmp_path_factory.mktemp("tiny-vlm"), *tiny.vision_model())
