from trl_search.engines.base import Engine
from trl_search.engines.model import ModelSource


def make_engine(source: ModelSource) -> Engine:
    """The engine that the source's `EngineConfig` asks for. Each is imported only when it is chosen."""
    config = source.engine
    if config.chat_api_base_url or config.vllm_server_base_url:
        from trl_search.engines.chat import ChatEngine
        from trl_search.engines.server import ServerEngine

        return ChatEngine(source) if config.chat_api_base_url else ServerEngine(source)
    if config.use_vllm:
        from trl_search.engines.vllm import VLLMEngine

        return VLLMEngine(source)
    from trl_search.engines.transformers import TransformersEngine

    return TransformersEngine(source)
