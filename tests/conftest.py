import logging
import os
import socket
import time
from unittest import mock
from urllib.parse import urlsplit

# The Hub's clients know only this address on loopback, which is held here and answers only while a test serves it.
_hub = socket.socket()
_hub.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
_hub.bind(("127.0.0.1", 0))
os.environ["HF_ENDPOINT"] = f"http://127.0.0.1:{_hub.getsockname()[1]}"

# Before any library reads them.
os.environ |= {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_OFFLINE": "1", "VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1"}
os.environ["HF_HUB_ETAG_TIMEOUT"] = "10"
os.environ.setdefault("OMP_NUM_THREADS", "1")

import pytest  # noqa: E402
import torch  # noqa: E402

from tests import tiny  # noqa: E402
from tests.exports.hub import TOKEN, Hub  # noqa: E402
from tests.stand_in import serve  # noqa: E402


def pytest_collection_modifyitems(items):
    """The tests that launch processes take longest, so they go first, and the workers finish together."""
    items.sort(key=lambda item: item.get_closest_marker("launch") is None)


@pytest.fixture(scope="session", autouse=True)
def datasets_cache(tmp_path_factory):
    import datasets

    datasets.config.HF_DATASETS_CACHE = os.environ["HF_DATASETS_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def no_collection_before_training():
    """accelerate runs the garbage collector before each training, which takes longer than training a tiny model."""
    with mock.patch("accelerate.utils.memory.gc"):
        yield


@pytest.fixture(autouse=True)
def seeded():
    """Random weights do not depend on which tests ran before."""
    torch.manual_seed(0)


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


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """The stand-in, which the real clients talk to."""
    import datasets
    import huggingface_hub

    stand_in, constants = Hub(), huggingface_hub.constants
    with serve(stand_in, port=urlsplit(constants.ENDPOINT).port) as url:
        assert url == constants.ENDPOINT == datasets.config.HF_ENDPOINT
        monkeypatch.setenv("HF_TOKEN", TOKEN)
        monkeypatch.setattr(time, "sleep", lambda seconds: None)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        for name in ("HF_HUB_OFFLINE", "HF_UPDATE_DOWNLOAD_COUNTS", "USE_PARQUET_EXPORT"):
            monkeypatch.setattr(datasets.config, name, False)
        yield stand_in
