"""Tells whether a network's features are like those of the images that it learnt from."""

from dataclasses import asdict, dataclass, replace
from typing import Self

import numpy as np
from safetensors.numpy import load, save

from models.grid import Array

MOST_AXES = 32
IMAGES_AN_AXIS = 10
PARTS = 5


@dataclass(frozen=True)
class OutOfDistributionCheck:
    """Mahalanobis distance under probabilistic PCA, which needs few patients for many features."""

    mean: Array
    scale: Array
    axes: Array
    variances: Array
    """The variance along each axis. The last value is for all other directions."""
    limit: Array

    @classmethod
    def fit(cls, training: list[Array], unseen: list[Array]) -> Self:
        """Each item is a patient's (frames, features). Held-out distances set the limit."""
        whole = cls._around(np.concatenate(training))
        distances = [whole.distances(each) for each in unseen]
        for part in range(min(PARTS, len(training))):
            rest = [each for place, each in enumerate(training) if place % PARTS != part]
            if rest:
                aside = np.concatenate(training[part::PARTS])
                distances.append(cls._around(np.concatenate(rest)).distances(aside))
        held_out = np.concatenate(distances)
        usual, far = np.quantile(held_out, (0.5, 0.99))
        # The margin beyond the farthest is their spread, and more if there are few of them.
        limit = far + (far - usual) + 2 * far / len(held_out)
        return replace(whole, limit=np.array([limit]))

    def knows(self, features: Array) -> Array:
        """Whether each frame is within the limit."""
        return self.distances(features) <= self.limit

    def distances(self, features: Array) -> Array:
        standard = (features - self.mean) / self.scale
        along = standard @ self.axes.T
        across = ((standard - along @ self.axes) ** 2).sum(1)
        squared = (along**2 / self.variances[:-1]).sum(1) + across / self.variances[-1]
        return np.sqrt(squared / len(self.mean))

    def to_bytes(self) -> bytes:
        return save({name: np.ascontiguousarray(each) for name, each in asdict(self).items()})

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        return cls(**load(content))

    @classmethod
    def _around(cls, features: Array) -> Self:
        from sklearn.utils.extmath import randomized_svd  # slow to load, and only training needs it

        mean, spread = features.mean(0), features.std(0)
        # A feature that never varied in a small cohort must not decide alone.
        scale = spread + 0.1 * spread.mean() + 0.01 * np.abs(mean).mean() + 1e-6
        standard = (features - mean) / scale
        count = min(MOST_AXES, len(features) // IMAGES_AN_AXIS, len(mean) // 2)
        axes = randomized_svd(standard, max(count, 1), random_state=0)[2][:count]
        along = standard @ axes.T
        across = max(float(((standard - along @ axes) ** 2).mean()), 0.05)
        variances = np.append(along.var(0).clip(across), across)
        return cls(mean, scale, axes, variances, limit=np.array([np.inf]))
