"""One sampling interface over transformers, vLLM and OpenAI-compatible servers."""
