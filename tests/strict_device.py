"""Stand-ins for GPUs, which catch misplaced tensors on a CPU.

Tensors on `strict:N` hold CPU data and compute with CPU kernels, but follow CUDA's rules: no mixing of devices (0-d
CPU tensors and CPU indices excepted), and no `.numpy()`. They cannot show kernel choice, memory or Triton.

    @in_own_process
    def test_something():
        expected = compute(tiny.model())
        with strict_device():
            assert compute(place(tiny.model(), devices=2)) == expected
"""

import multiprocessing
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import cache, wraps
from importlib import import_module

import torch
from accelerate import dispatch_model
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.backend_registration import _DummyBackendModule, _setup_privateuseone_for_python_backend

NAME = "strict"
SYNCS: Counter[str] = Counter()
"""By operation, the times that the host would have waited for a GPU: copies to or from it, and reads of a value."""

aten = torch.ops.aten
_INDEXING = {aten.index.Tensor, aten.index_put_.default, aten.index_put.default, aten._index_put_impl_.default}
_READING = {aten._local_scalar_dense.default, aten.nonzero.default, aten.masked_select.default, aten.equal.default}


def in_own_process(test):
    """torch cannot forget a device, so a test that uses one runs in a fresh process. Its arguments must pickle."""

    @wraps(test)
    def launch(**arguments):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["tests.tiny", "peft", "transformers.models.llama.modeling_llama"])
        with ProcessPoolExecutor(1, context) as process:
            process.submit(_call, test.__module__, test.__name__, arguments).result()

    return launch


def _call(module, name, arguments):
    getattr(import_module(module), name).__wrapped__(**arguments)


@contextmanager
def strict_device():
    """Inside it the devices `strict:0`, `strict:1` and so on exist. Gives the first."""
    _register()
    # Autograd has a thread for one such device at most.
    with _Literals(), _Factories(), torch.autograd.set_multithreading_enabled(False):
        yield torch.device(NAME, 0)


def place(model, devices=1):
    """Put a model on one stand-in, or on two as `device_map="auto"` does, with accelerate's own hooks.

    The second device gets the later half of the decoder's layers and all that follows them, except a tied head.
    """
    if devices == 1:
        return move(model, f"{NAME}:0")
    device_map, device = {}, f"{NAME}:0"
    layers = [module for module in model.get_decoder().modules() if type(module).__name__ in model._no_split_modules]
    for name, block in _blocks(model, layers):
        if block is layers[len(layers) // 2]:
            device = f"{NAME}:1"
        tied = getattr(block, "weight", None) is model.get_input_embeddings().weight
        device_map[name] = f"{NAME}:0" if tied else device
    moved = {}
    for name, device in device_map.items():
        move(model.get_submodule(name), device, moved)
    return dispatch_model(model, device_map, skip_keys=model._skip_keys_device_placement)


def _blocks(module, layers, prefix=""):
    """The `layers`, and the largest modules that hold none of them."""
    for name, child in module.named_children():
        if child in layers or not any(each in layers for each in child.modules()):
            yield prefix + name, child
        else:
            yield from _blocks(child, layers, f"{prefix}{name}.")


def move(model, device, moved=None):
    """`Module.to`, which would assign `.data` and so drop the subclass. `moved` keeps tied weights tied."""
    moved = {} if moved is None else moved
    for module in model.modules():
        for name, old in module._parameters.items():
            if old is not None:
                new = torch.nn.Parameter(old.detach().to(device), old.requires_grad)
                module._parameters[name] = moved.setdefault(id(old), (old, new))[1]
        for name, old in module._buffers.items():
            module._buffers[name] = None if old is None else old.to(device)
    return model


class _Backend(_DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.bfloat16, torch.float16]

    def get_rng_state(self, device=None):
        return torch.get_rng_state()

    def set_rng_state(self, state, device=None):
        torch.set_rng_state(state)

    @contextmanager
    def device(self, _):
        yield


@cache
def _register():
    assert multiprocessing.parent_process(), "Mark the test `@in_own_process`."
    _setup_privateuseone_for_python_backend(NAME, _Backend())
    torch.accelerator.empty_cache = lambda: None  # It has no allocator.


class Strict(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, data, device):
        self = cls._make_wrapper_subclass(
            cls, data.shape, data.stride(), data.storage_offset(), dtype=data.dtype, device=device
        )
        self.held = data
        return self

    def __repr__(self):
        return f"Strict({self.held}, {self.device})"

    def data_ptr(self):
        return self.held.data_ptr()

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self, **_):
        raise TypeError(f"can't convert {self.device} tensor to numpy. Use Tensor.cpu() first.")

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return _run(op, args, kwargs or {})


def _run(op, args, kwargs):
    tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
    ours = [each for each in tensors if isinstance(each, Strict)]
    target = _numbered(kwargs["device"]) if kwargs.get("device") is not None else ours[0].device if ours else None
    if not ours and (target is None or target.type != NAME):
        return op(*args, **kwargs)
    if op is aten.copy_.default:
        target = args[0].device
    else:
        _require_one_device(op, args, tensors)
    if syncs := _count_syncs(op, args, target):
        SYNCS[str(op)] += syncs

    wrappers = {id(each.held): each for each in ours}
    args, kwargs = tree_map(lambda each: each.held if isinstance(each, Strict) else each, (args, kwargs))
    if op is aten.histc.default:  # Off the CPU, transformers' experts count in integers.
        args = (args[0].float(), *args[1:])
    result = op(*args, **kwargs | ({"device": torch.device("cpu")} if "device" in kwargs else {}))

    def wrap(each):
        if not isinstance(each, torch.Tensor) or target.type != NAME:
            return each
        return wrappers[id(each)] if op._schema.is_mutable and id(each) in wrappers else Strict(each, target)

    return tree_map(wrap, result)


def _numbered(device):
    device = torch.device(device)
    return torch.device(NAME, device.index or 0) if device.type == NAME else device


def _require_one_device(op, args, tensors):
    placed = [each for each in tensors if isinstance(each, Strict) or each.dim()]
    if op in _INDEXING:
        placed = [each for each in placed if not (each.is_cpu and any(each is index for index in args[1]))]
    if len(devices := {str(each.device) for each in placed}) > 1:
        raise RuntimeError(f"Expected all tensors to be on the same device, but {op} got {sorted(devices)}")


def _count_syncs(op, args, target):
    if op in _INDEXING:
        return sum(index.is_cpu or index.dtype == torch.bool for index in args[1] if index is not None)
    if op in (aten.copy_.default, aten._to_copy.default):
        source = args[1] if op is aten.copy_.default else args[0]
        return int(source.device.type != target.type)
    return int(op in _READING)


class _Factories(TorchDispatchMode):
    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        return _run(op, args, kwargs or {})


class _Literals(TorchFunctionMode):
    """Python data becomes a tensor below the dispatcher, so it has to be caught above."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        if function in (torch.tensor, torch.as_tensor) and kwargs.get("device") is not None:
            device = kwargs.pop("device")
            return function(*args, **kwargs).to(device)
        if function.__name__ in ("__getitem__", "__setitem__") and isinstance(args[0], Strict):
            index = args[1] if isinstance(args[1], tuple) else (args[1],)
            index = tuple(torch.tensor(each, dtype=torch.long) if isinstance(each, list) else each for each in index)
            values = [
                torch.tensor(each, dtype=args[0].dtype) if isinstance(each, int | float) else each for each in args[2:]
            ]
            args = (args[0], index, *values)
        return function(*args, **kwargs)
