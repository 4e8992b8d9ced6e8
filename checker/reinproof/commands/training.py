"""`train`: the one place where the checker reaches the trainers."""

from reinproof_train import train

__all__ = ["train"]
