"""What the tests of whole runs share."""

import copy
import json
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from click.testing import CliRunner
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from cli import main
from trainer.storage.file_format import read_checkpoint, write_checkpoint

SMALL = {"network_settings": {"hidden_units": 16}, "hyperparameters": {"buffer_init_steps": 100, "batch_size": 16}}
QUICK = (
    "--max-t 10 --set network_settings.hidden_units=16 "
    "--set hyperparameters.buffer_init_steps=100 --set hyperparameters.steps_per_update=4"
)


def run(line, *more, code=0):
    """Runs the command line in this process. `line` is split at spaces, and `more` follows as it is."""
    result = CliRunner().invoke(main, [*line.split(), *map(str, more)], catch_exceptions=False)
    assert result.exit_code == code, result.stderr
    return result


def refused(line, *more):
    """The one message of a command that fails on the user's input."""
    result = run(line, *more, code=1)
    assert result.stdout == ""
    assert result.stderr.count("Error: ") == 1
    return result.stderr[result.stderr.index("Error: ") :]


def latest(folder):
    """A copy, as Windows could not replace a file that is still mapped."""
    return copy.deepcopy(read_checkpoint(Path(folder) / "checkpoints" / "latest.ckpt"))


def curve(folder, brain, tag):
    """(step, value) pairs from metrics.jsonl."""
    rows = [json.loads(line) for line in (Path(folder) / "metrics.jsonl").read_text().splitlines()[1:]]
    return [(row["step"], row["values"][tag]) for row in rows if row["brain"] == brain and tag in row["values"]]


def board(folder, brain):
    """By tag, (step, value) pairs as TensorBoard reads them."""
    events = EventAccumulator(str(Path(folder) / "tensorboard" / brain), purge_orphaned_data=False).Reload()
    return {tag: [(event.step, event.value) for event in events.Scalars(tag)] for tag in events.Tags()["scalars"]}


def plain(tree):
    """A copy that `==` can compare, with each array as its bytes."""
    if isinstance(tree, np.ndarray | torch.Tensor):
        return tuple(tree.shape), np.asarray(tree).tobytes()
    if isinstance(tree, dict):
        return {key: plain(value) for key, value in tree.items()}
    return [plain(item) for item in tree] if isinstance(tree, list | tuple) else tree


def files(folder):
    """The bytes of what a run keeps."""
    paths = [path for path in Path(folder).rglob("*") if path.is_file() and path.suffix != ".log"]
    return {path: path.read_bytes() for path in paths if path.name not in (".lock", ".started")}


def write_in_format(version, path, tree):
    """A checkpoint that claims to be of an earlier release."""
    with mock.patch("trainer.storage.file_format.FORMAT_VERSION", version):
        write_checkpoint(path, tree)
