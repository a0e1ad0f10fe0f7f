"""What the trainings of our own networks share."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from coffea_recast.taggers import recipes
from coffea_recast.taggers.compiled import Floats
from coffea_recast.taggers.errors import InputError

if TYPE_CHECKING:
    from coffea_recast.taggers.fitting import Lessons

_MOST_NODES = 4096
_SCALING_ROWS = 50_000
_LEAST_SPREAD = 0.05  # a number that hardly varies in training must not explode elsewhere


@dataclass(frozen=True)
class NetRecipe:
    """How to train. With the examples, it fixes the result on one machine.

    Attributes:
        nodes: In each hidden layer.
        epochs: The most passes over the training examples.
        patience: Stop after this many epochs without a lower validation loss.
        seed: Fixes the split, the order and the initial weights.
    """

    nodes: int
    epochs: int
    patience: int = 30
    seed: int = 0

    def __post_init__(self) -> None:
        if not 0 < self.nodes <= _MOST_NODES:
            raise InputError(f"nodes go from 1 to {_MOST_NODES}")
        recipes.check_schedule(self.epochs, self.patience, self.seed)

    def described(self) -> dict[str, Any]:
        """Return the settings as a card holds them."""
        return dataclasses.asdict(self)


def trained(
    build: Callable[[], Any],
    lessons: Lessons,
    recipe: NetRecipe,
    work: Path,
    *,
    graph: tuple[int, int, int] = (0, 0, 0),
    weight_decay: float,
    **options: Any,
) -> tuple[Any, list[float]]:
    """Train the network that `build` makes, by `fit` with these options.

    Returns:
        The network, with its weights rounded as they are stored, and its losses.
    """
    from coffea_recast.taggers.backend import keras
    from coffea_recast.taggers.fitting import fit

    keras.utils.set_random_seed(recipe.seed)
    network, rng = build(), np.random.default_rng(recipe.seed)
    sample = lessons.inputs(rng.permutation(lessons.epoch(rng))[:_SCALING_ROWS])
    network.set_weights([*_scaling(sample, *graph), *network.get_weights()[2:]])
    losses = fit(
        network,
        lessons,
        optimiser=lambda rate: keras.optimizers.AdamW(rate, weight_decay, beta_2=0.99),
        epochs=recipe.epochs,
        patience=recipe.patience,
        seed=recipe.seed,
        checkpoint=work / "state.npz",
        **options,
    )
    network.set_weights([values.astype(np.float16) for values in network.get_weights()])
    return network, losses


def _scaling(sample: Floats, nodes: int, per_node: int, per_pair: int) -> list[Floats]:
    """Return each column's mean and spread. All nodes share theirs, as do all pairs."""
    means, spreads = [], []
    counts = nodes, nodes * (nodes - 1) // 2, 1
    blocks = np.split(sample, np.cumsum([counts[0] * per_node, counts[1] * per_pair]), axis=1)
    for count, block in zip(counts, blocks, strict=True):
        if count:
            rows = block.reshape(len(sample) * count, -1)
            rows = rows[rows.any(axis=1)].astype(np.float64)
            means.append(np.tile(rows.mean(axis=0), count))
            spreads.append(np.tile(np.maximum(rows.std(axis=0), _LEAST_SPREAD), count))
    return [np.concatenate(means), np.concatenate(spreads)]
