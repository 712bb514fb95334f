"""A server that continues token ids."""

from typing import Any

from trl_search.engines.base import Completion, Images, Request
from trl_search.engines.http import HTTPEngine
from trl_search.engines.model import ModelSource
from trl_search.engines.vllm import TRUNCATED, sampling_params
from trl_search.errors import InputError
from trl_search.problems.images import data_url


class ServerEngine(HTTPEngine):
    """`vllm serve`, or any server whose `/v1/completions` takes token ids."""

    def __init__(self, source: ModelSource):
        super().__init__(source, str(source.engine.vllm_server_base_url), batch_size=256)
        self.start()
        try:
            served = self._loop.submit(
                self._call(
                    self._url / "models",
                    None,
                    lambda reply: {model["id"]: model for model in reply["data"]},
                    retries=1,
                )
            ).result()
        finally:
            self.close()
        names = [name for name, model in served.items() if self.model in (name, model.get("root"))]
        if not names:
            raise InputError(
                f"The server has no model {self.model!r}. It serves: {', '.join(served)}. If one of those is the same "
                "model, name it in `served_model_name`."
            )
        self.model = self.model if self.model in names else names[0]
        model = served[self.model]
        self.context_length = served.get(model.get("parent"), model).get("max_model_len")

    async def _complete(self, request: Request) -> Completion:
        def read(reply: Any) -> Completion:
            choice = reply["choices"][0]
            truncated = TRUNCATED[choice["finish_reason"]]
            if (ids := choice.get("token_ids")) is None:  # Only vLLM returns them.
                ids = self.source.tokenizer.encode(choice["text"], add_special_tokens=False)
            return Completion(ids, truncated, len(request.ids), reply["usage"]["completion_tokens"])

        if request.images:
            return await self._complete_with_images(request, request.images)
        body = {"model": self.model, "prompt": list(request.ids), "return_token_ids": True, **sampling_params(request)}
        return await self._call(self._url / "completions", body, read, self.config.max_retries)

    async def _complete_with_images(self, request: Request, images: Images) -> Completion:
        """Only this endpoint, which `vllm serve --enable-scale-out` adds, takes both token ids and images."""

        def read(reply: Any) -> Completion:
            if len(reply["prompt_token_ids"]) != len(request.ids):
                raise InputError(
                    "The server makes another number of tokens of an image than the processor here does. Give "
                    "`processor_kwargs` and the server's `--mm-processor-kwargs` the same values."
                )
            choice = reply["choices"][0]
            return Completion.of(request, choice["token_ids"], TRUNCATED[choice["finish_reason"]])

        body = {
            "model": self.model,
            "token_ids": request.short_ids,
            "content_parts": [{"type": "image_url", "url": data_url(file)} for file in images.files],
            "sampling_params": sampling_params(request),
            "return_token_ids": True,
        }
        return await self._call(self._url.parent / "inference/v1/generate", body, read, self.config.max_retries)
