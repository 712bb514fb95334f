"""Training a model that `device_map="auto"` has split over GPUs."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from accelerate.utils import send_to_device

from trl_search.engines.architecture import without_adapter


@contextmanager
def outputs_on(device: Any, model: Any) -> Iterator[None]:
    """Inside, a split model's outputs come back to `device`, where the loss meets them with the batch.

    accelerate's hooks would see to that, but TRL's fused LM head goes around them.
    """

    def after_backbone(_: Any, args: Any, outputs: Any) -> None:
        # TRL adds the experts' balancing loss to the head's. An offloaded head is loaded on the main device.
        if getattr(outputs, "router_logits", None):
            head = model.get_output_embeddings().weight
            outputs.router_logits = send_to_device(outputs.router_logits, device if head.is_meta else head.device)

    with ExitStack() as hooks:
        if len(set(getattr(model, "hf_device_map", {}).values())) > 1:
            hooks.enter_context(without_adapter(model).base_model.register_forward_hook(after_backbone))
            hooks.enter_context(model.register_forward_hook(lambda _, args, outputs: send_to_device(outputs, device)))
        yield
