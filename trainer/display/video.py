"""Records what an environment draws as a GIF."""

import logging
from collections import deque
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.error import DependencyNotInstalled
from PIL import Image

from brains.errors import UserError
from brains.loop.runner import Runner
from trainer.storage.file_format import check_writable, replacing

log = logging.getLogger(__name__)

# A frame is held at one byte a pixel, so these limits keep a film's frames under 240 MB.
MOST_FRAMES = 1000
LONGEST_SIDE = 480
SHORTEST_SIDE = 240  # an image whose longer side is less is enlarged
FRAME_RATE = 20  # unless the environment states its own
FASTEST_RATE = 50  # browsers slow a quicker GIF down


class Film:
    """A frame of the first environment instance for each call of `shoot`.

    The file is written on leaving, also after Ctrl-C.
    """

    def __init__(self, path: str | Path, runner: Runner) -> None:
        self.path = Path(path)
        if self.path.suffix.lower() != ".gif" or self.path.is_dir():
            raise UserError(f"A video is written as a GIF, so name a file that ends in .gif, not {str(path)!r}.")
        self._runner = runner
        self._frames: deque[Image.Image] = deque()
        self._missed = 0  # ticks past the limit

    def __enter__(self) -> "Film":
        try:  # find out now, and not after the episodes
            check_writable(self.path)
        except OSError as error:
            raise UserError(f"Cannot write {self.path}: {error.strerror}. Choose another folder.") from error
        return self

    def shoot(self) -> None:
        if len(self._frames) >= MOST_FRAMES:
            self._missed += 1
            return
        try:
            image = self._runner.env.render()
        except (ImportError, DependencyNotInstalled) as error:
            raise UserError(f"Drawing {self._runner.name} needs a package that is missing: {error}") from error
        if image is not None:
            self._frames.append(self._frame(image))
        elif not self._frames and not self._awaits_camera():
            raise self._nothing_drawn()

    def _frame(self, pixels: np.ndarray) -> Image.Image:
        image = Image.fromarray(pixels).convert("RGB")
        size = self._frames[0].size if self._frames else _fitted(*image.size)
        image = image.resize(size, Image.Resampling.NEAREST if size[0] > image.width else Image.Resampling.BOX)
        return image.quantize(255, Image.Quantize.FASTOCTREE)  # Pillow marks unchanged pixels with the last colour

    def _awaits_camera(self) -> bool:
        """In Unity, the first agent with a camera may come late."""
        env = self._runner.env
        return env.external and any(sensor.kind == "camera" for spec in env.specs.values() for sensor in spec.sensors)

    def _nothing_drawn(self) -> UserError:
        if self._runner.env.external:
            cure = "A Unity game is filmed through an agent's camera sensor. Add one, or record the game's window."
        elif self._runner.env_factory.is_object or not isinstance(self._runner.env_factory.source, str):
            cure = 'Make it with render_mode="rgb_array", or give your own Env a render method.'
        elif not self._runner.env_factory.options.render:
            cure = "Open it with Trainer(..., render=True)."
        else:
            cure = 'It must support render_mode="rgb_array". Leave out --video to evaluate it without one.'
        return UserError(f"There is nothing to record: {self._runner.name} draws no image. {cure}")

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None and not self._frames:
            raise self._nothing_drawn()
        if self._frames and kind in (None, KeyboardInterrupt):
            self._write()

    def _write(self) -> None:
        count, milliseconds = len(self._frames), 10 * round(100 / _frame_rate(self._runner.env))
        frames = (self._frames.popleft() for _ in range(count))  # Pillow keeps a copy of each, so let go of ours
        with replacing(self.path) as file:
            next(frames).save(file, "GIF", save_all=True, append_images=frames, duration=milliseconds, loop=0)
        if self._missed:
            log.warning(
                "%s shows the first %d of %d frames, which is the limit.", self.path, count, count + self._missed
            )
        else:
            log.info("Wrote %s, with %d frames.", self.path, count)


def _fitted(width: int, height: int) -> tuple[int, int]:
    """Small images grow by a whole factor, so that their pixels stay square and sharp."""
    side = max(width, height)
    factor = -(-SHORTEST_SIDE // side) if side < SHORTEST_SIDE else min(LONGEST_SIDE / side, 1)
    return max(round(width * factor), 1), max(round(height * factor), 1)


def _frame_rate(env: Any) -> float:
    """Gymnasium and PettingZoo state theirs, somewhere under the wrappers."""
    while env is not None:
        if rate := getattr(env, "metadata", {}).get("render_fps"):
            return min(rate, FASTEST_RATE)
        env = getattr(env, "env", None)
    return FRAME_RATE
