"""The training loop. It saves its state as it goes, and continues from there exactly."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from coffea_recast.taggers.backend import keras
from coffea_recast.taggers.batching import predict_batches
from coffea_recast.taggers.compiled import Floats, Ints
from coffea_recast.taggers.errors import InputError

Progress = Callable[[int, int, list[float]], object]
"""Is told the steps done, the most that there will be, and each epoch's validation loss."""

_WARM_UP_SHARE = 0.02
_CHECKPOINT_SECONDS = 60


class Lessons(Protocol):
    """Labelled examples, each known by its row."""

    @property
    def validation(self) -> Ints:
        """The rows that choose the best epoch."""

    def epoch(self, rng: np.random.Generator, /) -> Ints:
        """Return the rows to train on in one epoch."""

    def inputs(self, rows: Ints, rng: np.random.Generator | None = None) -> Any:
        """Return the network's inputs. With `rng`, each gets a random symmetry."""

    def targets(self, rows: Ints) -> tuple[Floats, Floats]:
        """Return the wanted outputs, the signal's last, and each row's weight."""


@dataclass
class _State:
    variables: list[Any]
    """Of the network, its random generators and its optimiser."""
    best: list[Floats]
    step: int = 0
    losses: list[float] = field(default_factory=list)

    def save(self, path: Path) -> None:
        current = map(keras.ops.convert_to_numpy, self.variables)
        unfinished = path.with_name("unfinished.npz")
        np.savez(unfinished, self.step, self.losses, *self.best, *current)
        unfinished.replace(path)

    def restore(self, path: Path) -> None:
        with np.load(path, allow_pickle=False) as arrays:
            step, losses, *rest = (arrays[name] for name in arrays.files)
        self.step, self.losses, self.best = int(step), losses.tolist(), rest[: len(self.best)]
        for variable, values in zip(self.variables, rest[len(self.best) :], strict=True):
            variable.assign(values)


def fit(
    network: Any,
    lessons: Lessons,
    *,
    optimiser: Callable[[Any], Any],
    learning_rate: float,
    batch_size: int,
    epochs: int,
    patience: int,
    seed: int,
    checkpoint: Path,
    progress: Progress,
    loss: Callable[[Any, Any], Any] = keras.losses.binary_crossentropy,
) -> list[float]:
    """Leave the network with the weights of its best epoch, and return each epoch's loss."""

    def batches(epoch: int) -> list[Ints]:
        rng = np.random.default_rng([seed, epoch])
        order = rng.permutation(lessons.epoch(rng))
        size = min(batch_size, len(order))
        return list(order[: len(order) // size * size].reshape(-1, size))

    per_epoch = len(batches(0))
    total, warm_up = epochs * per_epoch, int(_WARM_UP_SHARE * epochs * per_epoch)
    rate = keras.optimizers.schedules.CosineDecay(
        0.0, total - warm_up, warmup_target=learning_rate, warmup_steps=warm_up
    )
    network.compile(optimiser(rate), loss)
    network.optimizer.build(network.trainable_variables)
    state = _State([*network.variables, *network.optimizer.variables], network.get_weights())
    if checkpoint.exists():
        state.restore(checkpoint)

    saved = time.monotonic()
    while state.step < total and not _stalled(state.losses, patience):
        for batch in batches(len(state.losses))[state.step % per_epoch :]:
            inputs = lessons.inputs(batch, np.random.default_rng([seed, 0, state.step]))
            network.train_on_batch(inputs, *lessons.targets(batch))
            state.step += 1
            if epoch_ends := state.step % per_epoch == 0:
                state.losses.append(_validation_loss(network, lessons, batch_size))
                if state.losses[-1] == min(state.losses):
                    state.best = network.get_weights()
            if epoch_ends or time.monotonic() - saved > _CHECKPOINT_SECONDS:
                state.save(checkpoint)
                saved = time.monotonic()
            progress(state.step, total, state.losses)
    network.set_weights(state.best)
    return state.losses


def _stalled(losses: list[float], patience: int) -> bool:
    return bool(losses) and min(losses) not in losses[-patience:]


def _validation_loss(network: Any, lessons: Lessons, batch_size: int) -> float:
    outputs = predict_batches(network, lessons.inputs, lessons.validation, batch_size)
    targets, weight = lessons.targets(lessons.validation)
    losses = network.loss(*map(keras.ops.convert_to_tensor, (targets, outputs)))
    loss = float(np.average(keras.ops.convert_to_numpy(losses), weights=weight))
    if not np.isfinite(loss):
        raise InputError("the training diverged: try another seed")
    return loss
