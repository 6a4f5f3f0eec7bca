"""Which training rows each step draws. A step's draw depends on its number alone, so a run can resume."""

import numpy as np

from flowguard.training.config import TrainingConfig


class Sampler:
    def __init__(self, labels: np.ndarray, classes: int, training: TrainingConfig) -> None:
        self.training = training
        self.counts = np.bincount(labels, minlength=classes)
        weights = np.where(self.counts > 0, self.counts ** (1 - training.balance), 0)
        self.shares = weights / weights.sum()  # of each class in the batches
        self._by_class = np.argsort(labels, kind="stable")
        self._pass = (-1, self._by_class)

        steps = max(-(-len(labels) // training.batch_size), training.min_steps)
        self.steps = min(steps, training.max_steps or steps)  # in an epoch

    def draw(self, step: int) -> np.ndarray:
        """Positions among the labels."""
        size = self.training.batch_size
        if self.training.balance:
            return self.balanced(size, np.random.default_rng([self.training.seed, step]))
        number, start = divmod(step * size, len(self._by_class))
        return self._shuffled(number).take(np.arange(start, start + size), mode="wrap")

    def balanced(self, size: int, random: np.random.Generator) -> np.ndarray:
        classes = random.choice(len(self.shares), size, p=self.shares)
        return self._by_class[
            (self.counts.cumsum() - self.counts)[classes] + random.integers(self.counts[classes])
        ]

    def _shuffled(self, number: int) -> np.ndarray:
        """The order of one pass through the rows."""
        if self._pass[0] != number:
            rows, run = len(self._by_class), self.training.run_length
            starts = run * np.random.default_rng([self.training.seed, number]).permutation(-(-rows // run))
            order = (starts[:, None] + np.arange(run)).ravel()
            self._pass = (number, order[order < rows])
        return self._pass[1]
