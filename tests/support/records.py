"""Writes given lives as a recording."""

import json

import numpy as np


def arrays_of(spec, lives):
    """These lives as the arrays of `evaluate --record`, for np.savez."""
    sizes = [len(life.rewards) for life in lives]
    arrays = {
        "actions": np.concatenate([life.actions for life in lives]),
        "rewards": np.concatenate([life.rewards for life in lives]),
        "life": np.repeat(np.arange(len(lives)), sizes),
        "terminated": np.concatenate(
            [np.arange(n) == n - life.terminated for n, life in zip(sizes, lives, strict=True)]
        ),
    }
    seen = {f"observations/{s.name}": [life.sensors[i] for life in lives] for i, s in enumerate(spec.sensors)}
    for key, each in (seen | ({"masks": [life.masks for life in lives]} if spec.actions.masked else {})).items():
        arrays |= {key: np.concatenate([own[:-1] for own in each]), f"last/{key}": np.array([own[-1] for own in each])}
    header = {"format_version": np.array(1), "specs": np.array(json.dumps([spec.to_dict()]))}
    return header | {f"{spec.name}/{key}": array for key, array in arrays.items()}
