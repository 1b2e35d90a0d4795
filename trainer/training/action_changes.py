"""How much continuous actions change between two decisions of an episode, as they are played."""

from collections import defaultdict

import numpy as np

from brains.loop.step import Step


class ActionChanges:
    """Each action counts as ranging from -1 to 1."""

    def __init__(self) -> None:
        self._last: dict[tuple[str, int], tuple[int, np.ndarray]] = {}  # by brain and slot, the age and actions [C]
        self._sums: dict[str, float] = defaultdict(float)
        self._counts: dict[str, int] = defaultdict(int)

    def add(self, step: Step) -> None:
        for name in step.counts:
            states, played = step.experiences[name].state, step.experiences[name].action
            if not (ranges := states.spec.actions.ranges):
                continue
            radii = np.maximum(np.ptp(ranges, axis=1) / 2, 1e-30)
            pairs = []
            for slot, age, actions in zip(states.slots, states.ages, played[:, -len(ranges) :] / radii, strict=True):
                if (last := self._last.get((name, slot))) and last[0] == age - 1:
                    pairs.append((last[1], actions))
                self._last[name, slot] = age, actions
            if pairs:
                self._sums[name] += float(np.abs(np.diff(pairs, axis=1)).sum()) / len(ranges)
                self._counts[name] += len(pairs)

    def means(self) -> dict[str, float]:
        """The mean change, by brain, for those with continuous actions."""
        return {name: self._sums[name] / count for name, count in self._counts.items()}
