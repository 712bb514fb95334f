"""AdaSTaR, and with `sampler=star` or `sampler=random` its controls."""

from benchmarks.learning.trial import Trial
from trl_search import AdaSTaRConfig, AdaSTaRTrainer


def adastar(trial: Trial, rate: float, batch: int = 8, **options) -> None:
    own = {"learning_rate": rate, "per_device_train_batch_size": batch, "lr_scheduler_type": "constant"}
    own |= {"max_steps": 10**6, "num_completions_to_print": 0}
    config = AdaSTaRConfig(**trial.training | trial.sampling | own | options)
    model, adapter = trial.setting.load_model(), trial.setting.peft_config
    trainer = AdaSTaRTrainer(model, config, train_dataset=trial.problems, peft_config=adapter)
    trial.train(trainer, test_when=lambda step: step == trainer.adastar.last_step)
