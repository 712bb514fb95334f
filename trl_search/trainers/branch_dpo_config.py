"""The `training_args.bin` of a checkpoint from version 0.1 is a pickle that names this module."""

from trl_search.trainers.branch_dpo.config import BranchDPOConfig as BranchDPOConfig
