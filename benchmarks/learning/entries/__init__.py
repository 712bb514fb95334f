"""The methods that race. Each takes a `Trial` and its own settings, and tests its model until the trial is over."""

from benchmarks.learning.entries import adastar, grpo, offline

ENTRIES = {
    "rejection": offline.rejection,
    "improve": offline.improve,
    "adastar": adastar.adastar,
    "stock_grpo": grpo.stock,
    "grpo": grpo.ours,
}
