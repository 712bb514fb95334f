import faulthandler
import os
import sys

SECONDS = 450

# Before torch and the Hub's clients read them. With several GPUs in sight, `Trainer` would use them all.
os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "HF_DATASETS_DISABLE_PROGRESS_BARS": "1"}
faulthandler.dump_traceback_later(SECONDS + 20, exit=True)  # Ends even a hung kernel, and shows where it was.

from benchmarks.gpu.run import main  # noqa: E402

sys.exit(main(sys.argv[1:], SECONDS - 30))  # The imports take the rest.
