"""What can be known of a model without loading its weights, and the loading itself."""

import hashlib
import os
from copy import deepcopy
from functools import cached_property
from pathlib import Path
from typing import Any, cast

from trl_search.engines.config import EngineConfig
from trl_search.engines.templates import ChatTemplate
from trl_search.errors import InputError
from trl_search.files import public_name
from trl_search.hub_kernels import avoid_unreachable_kernels
from trl_search.precision import best_dtype


class ModelSource:
    """A model given as a Hub id, a folder, a PEFT adapter or a loaded object. Imports and reads lazily."""

    def __init__(self, model: Any, engine: EngineConfig, processing_class: Any = None):
        self.loaded = None if isinstance(model, str | os.PathLike) else model
        self.name: str = os.fspath(model) if self.loaded is None else model.config.name_or_path
        self.engine = engine
        self._processing_class = processing_class

    @property
    def public_name(self) -> str:
        return public_name(self.name)

    @property
    def served_name(self) -> str | None:
        """What a server calls it, if it runs on one."""
        on_server = self.engine.chat_api_base_url or self.engine.vllm_server_base_url
        return self.engine.served_model_name or self.name if on_server else None

    @property
    def sees_images(self) -> bool:
        return hasattr(self.config, "vision_config")

    @cached_property
    def processor(self) -> Any:
        """The tokenizer or vision-language processor. `None` on a chat-only API."""
        if self.engine.chat_api_base_url:
            return None
        if self._processing_class is not None:
            return self._processing_class
        if not self.name:
            raise InputError("This model was not loaded from a folder or the Hub, so pass its `processing_class`.")
        from transformers import AutoProcessor, AutoTokenizer

        name = self.name if self._file("tokenizer_config.json") else self.base_name
        if self.sees_images:
            return self._read(AutoProcessor, name, **cast(dict, self.engine.processor_kwargs or {}))
        return self._read(AutoTokenizer, name)

    @property
    def tokenizer(self) -> Any:
        return getattr(self.processor, "tokenizer", self.processor)

    @cached_property
    def template(self) -> ChatTemplate | None:
        """`None` on a chat-only API."""
        return None if self.processor is None else ChatTemplate.of(self.processor)

    @property
    def is_plain(self) -> bool:
        """Whether it is a base model with no chat template."""
        return self.template is not None and self.template.source is None

    @cached_property
    def adapter(self) -> Any:
        """The `PeftConfig`, if the name is an adapter's."""
        if self.loaded is not None or not self._file("adapter_config.json"):
            return None
        from peft import PeftConfig

        return PeftConfig.from_pretrained(self.name, revision=self.engine.model_revision)

    @property
    def base_name(self) -> str:
        return self.adapter.base_model_name_or_path if self.adapter else self.name

    @cached_property
    def config(self) -> Any:
        from transformers import AutoConfig

        return self.loaded.config if self.loaded is not None else self._read(AutoConfig, self.base_name)

    @cached_property
    def context_length(self) -> int | None:
        if self.tokenizer is None:
            return None
        return getattr(self.config.get_text_config(), "max_position_embeddings", None)

    @cached_property
    def banned_ids(self) -> tuple[int, ...]:
        if self.tokenizer is None or not self.sees_images:
            return ()
        ids = (getattr(self.config, f"{name}_token_id", None) for name in ("image", "video", "vision_start"))
        return tuple(token for token in ids if token is not None)

    @cached_property
    def stop_ids(self) -> tuple[int, ...]:
        """Every token that ends a turn. Models name them in up to four places, which often disagree."""
        if self.template is None:
            return ()
        from transformers import GenerationConfig

        generation = getattr(self.loaded, "generation_config", None)
        if self.loaded is None and (file := self._file("generation_config.json", self.base_name)):
            generation = GenerationConfig.from_pretrained(file.parent)
        ids = {self.tokenizer.eos_token_id, self.tokenizer.get_added_vocab().get(self.template.end_token)}
        for config in (generation, self.config.get_text_config()):
            listed = getattr(config, "eos_token_id", None)
            ids.update(listed if isinstance(listed, list) else [listed])
        return tuple(sorted(ids - {None}))

    @cached_property
    def device(self) -> Any:
        import torch

        if self.loaded is not None:
            return self.loaded.device
        if self.engine.device:
            return torch.device(self.engine.device)
        best = torch.accelerator.current_accelerator(check_available=True)
        return torch.device(best.type, int(os.environ.get("LOCAL_RANK", 0))) if best else torch.device("cpu")

    @property
    def dtype(self) -> Any:
        """What `load` reads the weights as."""
        import torch

        return best_dtype(self.device) if self.engine.dtype == "auto" else getattr(torch, self.engine.dtype)

    def fingerprint(self) -> str:
        """Tells one set of weights from another without reading all of them."""
        digest = hashlib.sha256()
        if self.tokenizer is None:
            return self.name
        if self.loaded is not None:
            for parameter in self.loaded.parameters():
                sample = parameter.detach().flatten()[:: max(1, parameter.numel() // 256)]
                digest.update(sample.float().cpu().numpy().tobytes())
        elif not Path(self.name).is_dir():
            file = self._file("adapter_config.json" if self.adapter else "config.json")
            return f"{self.name}@{file.parent.name if file else ''}"  # The Hub's cache names the folder by commit.
        else:
            for path in sorted([*Path(self.name).glob("*.safetensors"), *Path(self.name).glob("*model*.bin")]):
                with path.open("rb") as weights:
                    for offset in range(0, size := path.stat().st_size, max(4096, size // 512)):
                        weights.seek(offset)
                        digest.update(weights.read(4096))
        return digest.hexdigest()[:16]

    def load(self) -> Any:
        """The transformers model. A named one is put on the configured device, with its adapter."""
        if self.loaded is not None:
            return self.loaded
        from transformers import AutoModelForCausalLM, AutoModelForImageTextToText

        avoid_unreachable_kernels()
        auto_class = AutoModelForImageTextToText if self.sees_images else AutoModelForCausalLM
        model = self._read(auto_class, self.base_name, dtype=self.dtype, device_map=self._device_map(auto_class))
        if self.adapter:
            from peft import PeftModel

            # Not merged: in bfloat16, merging would round away much of a small update.
            model = PeftModel.from_pretrained(model, self.name, revision=self.engine.model_revision)
        return model

    def _device_map(self, auto_class: Any) -> Any:
        """`auto` if the weights leave no room to sample on one GPU, unless the user or a launcher chose that GPU."""
        if self.device.type != "cuda" or self.engine.device or "LOCAL_RANK" in os.environ:
            return self.device
        import torch

        from trl_search.engines.memory import free_memory

        with torch.device("meta"):
            empty = auto_class.from_config(deepcopy(self.config), trust_remote_code=self.engine.trust_remote_code)
        fits = empty.num_parameters() * self.dtype.itemsize < 0.8 * free_memory(self.device)
        return self.device if fits else "auto"

    def revision(self, name: str) -> str | None:
        """`model_revision` belongs to the named repository; an adapter records its base model's."""
        return self.engine.model_revision if name == self.name else self.adapter.revision

    def _read(self, auto_class: Any, name: str, **kwargs: Any) -> Any:
        try:
            return auto_class.from_pretrained(
                name, revision=self.revision(name), trust_remote_code=self.engine.trust_remote_code, **kwargs
            )
        except ImportError as error:
            raise InputError(
                f"{name} needs more packages; try `pip install 'trl[vlm]'`. {str(error).strip()}"
            ) from error
        except (OSError, ValueError) as error:
            raise self._unreadable(name, error) from error

    def _file(self, filename: str, name: str | None = None) -> Path | None:
        from huggingface_hub import hf_hub_download
        from huggingface_hub.errors import EntryNotFoundError

        name = name or self.name
        if Path(name).is_dir():
            return path if (path := Path(name, filename)).exists() else None
        try:
            return Path(hf_hub_download(name, filename, revision=self.revision(name)))
        except EntryNotFoundError:
            return None
        except (OSError, ValueError) as error:
            raise self._unreadable(name, error) from error

    @staticmethod
    def _unreadable(name: str, error: Exception) -> InputError:
        return InputError(
            f"Cannot load the model {name!r}: it must be a model's folder, or an id on the Hub that you may read. "
            f"({str(error).strip().splitlines()[0]})"
        )
