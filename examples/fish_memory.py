"""Plots what the pond's fish keeps in its recurrent state, from a record of its play."""

import numpy as np
from matplotlib.figure import Figure

from trainer import Trainer

LAGS = range(11)


def explained(inputs, target):
    """The share of the target's variance that a ridge regression on half of the episodes explains in the others."""
    (x, x_new), (y, y_new) = np.array_split(inputs, 2), np.array_split(target, 2)  # [episodes, steps, ...]
    x, x_new = ((part - x.mean(axis=(0, 1))).reshape(-1, x.shape[-1]) for part in (x, x_new))
    weights = np.linalg.solve(x.T @ x + 0.01 * np.eye(x.shape[1]), x.T @ (y - y.mean()).ravel())
    return 1 - np.mean((x_new @ weights + y.mean() - y_new.ravel()) ** 2) / y_new.var()


def plot(record, image):
    with np.load(record) as steps:
        episode = steps["Fish/life"]
        # [episodes, steps], as all are equally long.
        rows = np.argsort(episode, kind="stable").reshape(episode.max() + 1, -1)
        memory, eyes = steps["Fish/memory"][rows], steps["Fish/observations/eyes"][rows]
    side = eyes[..., 0, 0].sum(axis=2) - eyes[..., 0, 1].sum(axis=2)  # prey in the left eye, less that in the right
    sources = {"its memory": memory, "its eyes now": eyes.reshape(*rows.shape, -1)}
    curves = {
        name: [explained(source[:, lag:], side[:, : side.shape[1] - lag]) for lag in LAGS]
        for name, source in sources.items()
    }

    figure = Figure(figsize=(10, 3.5), layout="constrained")
    left, right = figure.subplots(1, 2)
    left.imshow(memory[0].T, aspect="auto", cmap="RdBu", vmin=-1, vmax=1)
    left.set(title="One episode's recurrent state", xlabel="step", ylabel="unit")
    for name, curve in curves.items():
        right.plot(LAGS, curve, marker="o", label=f"read from {name}")
    right.set(title="On which side was the prey?", xlabel="steps ago", ylabel="variance explained")
    right.legend()
    figure.savefig(image)
    return curves


def main(steps=20_000, episodes=4):
    config = {"behaviors": {"Fish": {"trainer_type": "r2d2"}, "Frog": {"trainer_type": "random"}}}
    with Trainer("builtin:pond", seed=0, config=config) as trainer:
        trainer.train(trainer.brain_set, steps=steps)
        trainer.evaluate(trainer.brain_set, episodes, record="pond.npz")
    return plot("pond.npz", "fish_memory.png")


if __name__ == "__main__":
    main()
