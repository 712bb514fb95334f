"""What the engine does on CUDA alone, on a CPU. A stand-in for a graph repeats the operators that it has recorded."""

import os
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tests import tiny
from trl_search import EngineConfig
from trl_search.engines import graphs, layers
from trl_search.engines.base import Request, Sampling
from trl_search.engines.model import ModelSource
from trl_search.engines.transformers import TransformersEngine
from trl_search.hub_kernels import avoid_unreachable_kernels


class Graph(TorchDispatchMode):
    """As in a real one, the tensors and every number from Python are those of the recording."""

    replays = 0

    def capture_begin(self, pool, capture_error_mode):
        self.calls = []
        self.__enter__()

    def capture_end(self):
        self.__exit__(None, None, None)

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        assert all(map(torch.is_tensor, tree_leaves(result))), f"{operator} would wait for the GPU."
        self.calls.append((operator, args, kwargs or {}, result))
        return result

    def replay(self):
        Graph.replays += 1
        for operator, args, kwargs, recorded in self.calls:
            for old, new in zip(tree_leaves(recorded), tree_leaves(operator(*args, **kwargs)), strict=True):
                if old.data_ptr() != new.data_ptr():
                    old.copy_(new)


@pytest.fixture
def with_graphs(monkeypatch):
    def install():
        stream = SimpleNamespace(synchronize=lambda: None)
        stand_ins = dict.fromkeys(["device", "stream"], nullcontext) | {"CUDAGraph": Graph}
        stand_ins |= dict.fromkeys(["graph_pool_handle", "get_sync_debug_mode", "set_sync_debug_mode"], lambda *_: 0)
        for name, stand_in in (stand_ins | {"current_stream": lambda: stream}).items():
            monkeypatch.setattr(torch.cuda, name, stand_in)
        monkeypatch.setattr(graphs, "_recording_stream", lambda device: stream)
        monkeypatch.setattr(graphs.Replayer, "suits", lambda model: True)
        monkeypatch.setattr(Graph, "replays", 0)

    return install


@pytest.mark.parametrize("architecture", ["llama", "gemma3_text"])
def test_replayed_steps_give_the_same_rollouts_as_rows_come_and_go(architecture, with_graphs, caplog):
    ids = torch.randint(8, 300, (30, 90), generator=torch.Generator().manual_seed(0)).tolist()
    requests = [Request(row[: 5 + 13 * n % 80], 10 + 17 * n % 70, n, Sampling(0)) for n, row in enumerate(ids)]
    source = ModelSource(tiny.model(architecture), EngineConfig(max_batch_size=20), tiny.tokenizer())
    expected = TransformersEngine(source).complete(requests)
    with_graphs()
    assert TransformersEngine(source).complete(requests) == expected
    assert Graph.replays > 50 and "without CUDA graphs" not in caplog.text


def refuse(graph, *args, **kwargs):
    raise RuntimeError("not permitted when stream is capturing")


@pytest.mark.parametrize(
    ("method", "fault", "reason"),
    [
        ("replay", lambda graph: graph.calls[-1][-1].zero_(), "other logits"),
        ("capture_begin", refuse, "not permitted"),
    ],
    ids=["wrong", "refused"],
)
def test_a_step_that_cannot_be_replayed_is_called_instead(method, fault, reason, with_graphs, monkeypatch, caplog):
    with_graphs()
    monkeypatch.setattr(Graph, method, fault)
    replayer = graphs.Replayer(lambda inputs: inputs[0] * 2.0, torch.device("cpu"))
    assert [replayer([np.array([n])]).item() for n in (1, 2)] == [2, 4] and reason in caplog.text


@pytest.mark.parametrize(("architecture", "fused"), [("llama", 5), ("qwen3", 9), ("gemma3_text", 0)])
def test_only_the_plain_norm_is_fused(architecture, fused):
    assert len(layers._fused_norms(list(tiny.model(architecture).modules()))) == fused


@pytest.mark.parametrize(("error", "switch"), [(ConnectionError, "NO"), (FileNotFoundError, None)])
def test_the_hubs_kernels_are_turned_off_only_if_it_is_out_of_reach(error, switch, monkeypatch):
    def get_kernel(name, version):
        raise error

    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setitem(sys.modules, "kernels", SimpleNamespace(get_kernel=get_kernel, __spec__=True))
    avoid_unreachable_kernels.__wrapped__()
    assert os.environ.get("USE_HUB_KERNELS") == switch
