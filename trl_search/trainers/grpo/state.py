"""What a checkpoint holds beyond TRL's: the run's counts and, if it plans its prompts, the beliefs."""

import json
from dataclasses import asdict
from pathlib import Path

import numpy as np

from trl_search.errors import InputError
from trl_search.files import replacing
from trl_search.trainers.grpo.plan import PromptPlan
from trl_search.trainers.grpo.progress import Progress

FILE = "search_grpo_state.npz"
FORMAT = 1


def save_state(checkpoint: Path, progress: Progress, plan: PromptPlan | None) -> None:
    arrays = {**vars(plan.beliefs), "shares": plan.shares} if plan else {}
    checkpoint.mkdir(parents=True, exist_ok=True)
    with replacing(checkpoint / FILE) as file:
        np.savez(file, format=FORMAT, progress=json.dumps(asdict(progress)), **arrays)


def load_state(checkpoint: Path, plan: PromptPlan | None) -> Progress:
    """Also gives `plan` its beliefs. A checkpoint of TRL's own trainer has none, and is taken to have learnt."""
    if not (checkpoint / FILE).exists():
        return Progress(groups=1, live_groups=1)
    with np.load(checkpoint / FILE) as arrays:
        if arrays["format"] > FORMAT:
            raise InputError(f"{checkpoint} was written by a newer trl-search. Upgrade to resume from it.")
        if plan and "shares" in arrays:
            if len(arrays["shares"]) != len(plan.shares):
                raise InputError(
                    f"{checkpoint} has beliefs about {len(arrays['shares'])} prompts, and the dataset has "
                    f"{len(plan.shares)}. To start from its weights, pass it as the model."
                )
            plan.beliefs.wins, plan.beliefs.losses, plan.shares = arrays["wins"], arrays["losses"], arrays["shares"]
        return Progress(**json.loads(arrays["progress"].item()))
