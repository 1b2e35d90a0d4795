"""Writes given episodes as a recording."""

import json

import numpy as np


def arrays_of(spec, episodes):
    """These episodes as the arrays of `evaluate --record`, for np.savez."""
    sizes = [len(episode.rewards) for episode in episodes]
    arrays = {
        "actions": np.concatenate([episode.actions for episode in episodes]),
        "rewards": np.concatenate([episode.rewards for episode in episodes]),
        "life": np.repeat(np.arange(len(episodes)), sizes),
        "terminated": np.concatenate(
            [np.arange(n) == n - episode.terminated for n, episode in zip(sizes, episodes, strict=True)]
        ),
    }
    seen = {f"observations/{s.name}": [episode.sensors[i] for episode in episodes] for i, s in enumerate(spec.sensors)}
    for key, each in (
        seen | ({"masks": [episode.masks for episode in episodes]} if spec.actions.masked else {})
    ).items():
        arrays |= {key: np.concatenate([own[:-1] for own in each]), f"last/{key}": np.array([own[-1] for own in each])}
    header = {"format_version": np.array(1), "specs": np.array(json.dumps([spec.to_dict()]))}
    return header | {f"{spec.name}/{key}": array for key, array in arrays.items()}
