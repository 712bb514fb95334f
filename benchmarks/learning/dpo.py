"""Does Branch-DPO on a build's pairs raise reward accuracy on held-out problems, and do answers still end?"""

import argparse
import tempfile

from benchmarks.hardware import DTYPE, TRAINING
from trl_search import BranchDPOConfig, BranchDPOTrainer, EvalConfig, SearchDatasetBuilder, SearchRun


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", help="The folder of a build, exported with `--test_size`.")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--learning_rate", type=float, default=1e-5)
    args = parser.parse_args()
    run = SearchRun(args.run)
    held_out = run.load("dpo", "test")

    with tempfile.TemporaryDirectory() as folder:
        config = BranchDPOConfig(
            folder,
            beta=0.4,
            group_by_problem=True,
            learning_rate=args.learning_rate,
            num_train_epochs=1,
            gradient_checkpointing=False,
            save_strategy="no",
            report_to=[],
            **TRAINING,
        )
        trainer = BranchDPOTrainer(args.model, args=config, train_dataset=run.dpo, eval_dataset=held_out)
        trainer.train()
        metrics = {name: round(value, 3) for name, value in trainer.evaluate().items() if "rewards/" in name}
        print(f"{len(run.dpo)} training pairs, {len(held_out)} held out: {metrics}", flush=True)

        questions = [{"prompt": row["prompt"], "answer": 0} for row in held_out]
        for name, model in (("before", args.model), ("after", trainer.model.to(DTYPE))):
            options = EvalConfig(f"{folder}/{name}", num_samples=2, temperature=0.8, max_completion_length=512)
            stats = SearchDatasetBuilder(model).evaluate(questions, options).stats
            print(f"{name}: {stats['rollouts'] - stats['truncated']} of {stats['rollouts']} answers end in time")


if __name__ == "__main__":
    main()
