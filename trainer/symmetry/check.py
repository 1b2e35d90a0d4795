"""Verdicts on a declared mirror, and on the mirrors that the search proposes."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
import yaml

from agents.replay.mirror import Reflection
from agents.settings import Mirror
from brains.envs.base import Env
from brains.errors import UserError, suggest
from brains.specs import BrainSpec
from trainer.symmetry.play import Play, play_at_random
from trainer.symmetry.search import Search
from trainer.symmetry.statistics import STARTS, Evidence, against, against_rules
from trainer.symmetry.variables import Permutation, Variables

STEPS, FEWEST_STEPS, FEWEST_BATCHES = 40_000, 1000, 60
LOPSIDED = 3.0  # sigmas. It is low, since a lopsided start that goes unnoticed would be blamed on the rules.
SUPPORTED = 3.5  # sigmas against leaving a part out. That test looks at the part's own moments alone.
MOST_CANDIDATES = 8

Part = tuple[tuple[Any, ...], str, list]  # the path of a rule in the `mirror` section, a key, and some of its items


@dataclass(frozen=True)
class MirrorVerdict:
    brain: str
    steps: int
    suspects: tuple[str, ...] = ()  # sensors, their entries, actions, "reward" or "end of episode"
    advice: str | None = None  # the changes that would fix the mirror
    coverage: float = 0.0  # the share of mirrored situations that are like ones met in play
    unseen: tuple[str, ...] = ()  # entries that the mirror often gives values which never arose
    undecided: str | None = None  # why nothing can be said
    parts: dict[str, bool] = field(default_factory=dict)  # whether the mirror is refuted without each
    mirror: dict[str, Any] | None = None  # as a config's section

    @property
    def ok(self) -> bool:
        return not self.suspects and not self.undecided

    @property
    def verdict(self) -> str:
        if not self.ok:
            return "undecided" if self.undecided else "refuted"
        return "confirmed" if all(self.parts.values()) and self.coverage >= 0.8 else "not contradicted"

    def __str__(self) -> str:
        return "\n".join(self.lines())

    def lines(self) -> list[str]:
        if self.undecided:
            return [f"{self.brain}: {self.undecided}"]
        if self.suspects:
            more = f" and {len(self.suspects) - 8} more" if len(self.suspects) > 8 else ""
            cause = (
                f"It fits if you {self.advice}."
                if self.advice
                else "The mistake is in those, or in the actions that change them."
            )
            return [
                f"{self.brain}: the mirror looks WRONG. In {self.steps:,} random steps, the mirrored game did not "
                f"behave like the real one. Look at: {', '.join(self.suspects[:8])}{more}. {cause}"
            ]
        lines = [f"{self.brain}: the mirror is {self.verdict} by {self.steps:,} random steps."]
        lines += [f"  {'supported' if its else 'no evidence':<11}  {part}" for part, its in self.parts.items()]
        if not all(self.parts.values()):
            lines.append("  Play fits as well without a part that has no evidence. Check it, or raise --mirror-steps.")
        if self.coverage < 0.8:
            lines.append(
                f"  Only {self.coverage:.0%} of mirrored situations are like any that arose, and the rest are "
                "untested. Either the game favours one side, or the mirror makes situations that cannot be."
            )
        if self.unseen:
            lines.append(f"  Check by hand {', '.join(self.unseen[:8])}: their mirrored values never arose.")
        return lines


def check_mirror(env: Env, mirrors: Mapping[str, Mirror], *, steps: int = STEPS, seed: int = 0) -> list[MirrorVerdict]:
    """A verdict on each brain's mirror, from about `steps` random decisions of each. `env` is reset and left open."""
    for name, mirror in mirrors.items():
        if name in env.specs:
            Reflection(mirror, env.specs[name])  # refuses one that does not fit, before any play
        elif not env.late_specs:
            raise UserError(f"There is a mirror for {name!r}, which is no behaviour. {suggest(name, env.specs)}")
    plays = play_at_random(env, mirrors, steps, seed)
    return [_too_little(name, plays) or MirrorTests(plays[name]).check(mirror) for name, mirror in mirrors.items()]


def find_mirror(env: Env, names: Sequence[str], *, steps: int = STEPS, seed: int = 0) -> list[MirrorVerdict]:
    """For each behaviour, the verdict on the mirror that was found, or an undecided one."""
    plays = play_at_random(env, names, steps, seed)
    return [_too_little(name, plays) or MirrorTests(plays[name]).find() for name in names]


def _too_little(name: str, plays: Mapping[str, Play]) -> MirrorVerdict | None:
    if name not in plays:
        return MirrorVerdict(name, 0, undecided="the behaviour never appeared in random play.")
    steps, batches = plays[name].steps, sum(batch.stop > batch.start for batch in plays[name].batches)
    if steps >= FEWEST_STEPS and batches >= FEWEST_BATCHES:
        return None
    episodes = int(plays[name].tables["first"].values.sum())
    reason = (
        f"there is too little data to judge a mirror: {steps:,} steps in {episodes} episodes. Raise --mirror-steps."
    )
    return MirrorVerdict(name, steps, undecided=reason)


class MirrorTests:
    """What one brain's play says about mirrors. A `coverage` of None means that episodes start evenly."""

    def __init__(self, play: Play) -> None:
        self.play, self.variables, self.moves = play, play.variables, play.variables.permutation
        self._verdict = partial(MirrorVerdict, play.variables.spec.name, play.steps)
        self._known: dict[bytes, Evidence] = {}

    @cached_property
    def search(self) -> Search:
        return Search(self.play)

    def check(self, mirror: Mirror) -> MirrorVerdict:
        moves = self.moves(mirror)
        tables = [(self.play.tables[name].values, self.play.tables[name].variables) for name in ("now", "action")]
        if all(np.array_equal(values, moves.among(its)(values)) for values, its in tables):
            return self._verdict(undecided="the mirror changes nothing that arose in play.")
        evidence, coverage = self.judge(moves)
        if coverage is None and not evidence.refutes:
            return self._passed(mirror, coverage)

        def changes(alternative: Mirror) -> np.ndarray:
            return np.flatnonzero(self.moves(alternative).differs(moves)[: self.search.size])

        # If play is even under a mirror that does the same to the actions, a lopsided start is no excuse.
        alternatives = self.search.complete(moves, self.variables.actions)
        for alternative in self.search.candidates[:MOST_CANDIDATES]:
            if evidence.refutes or not np.isin(changes(alternative), self.variables.actions).any():
                alternatives.append(alternative)
        for alternative in sorted(alternatives, key=lambda alternative: len(changes(alternative))):
            if alternative.observations and not self._against(self.moves(alternative)).refutes:
                alternative = self._pruned(alternative, None, keep=list(_parts(mirror, self.variables.spec)))
                if alternative.observations and len(changes(alternative)):
                    advice = _advice(alternative, changes(alternative), self.variables)
                    return self._verdict(self.variables.named(changes(alternative)), advice, coverage or 0.0)
        if evidence.refutes:
            return self._verdict(self.variables.named(evidence.suspects), None, coverage or 0.0)
        return self._passed(mirror, coverage)

    def find(self) -> MirrorVerdict:
        def preference(mirror: Mirror) -> tuple:
            """Of several symmetries, the one that moves the most entries with the fewest actions."""
            moved = self.moves(mirror).moved()
            actions = np.flatnonzero(moved[self.variables.actions]).tolist()
            return -moved[self.variables.cells].sum() / len(actions), len(actions), actions

        candidates = self.search.candidates[:MOST_CANDIDATES]
        standing = [mirror for mirror in candidates if not self._against(self.moves(mirror)).refutes]
        for mirror in sorted(standing, key=preference) + [mirror for mirror in candidates if mirror not in standing]:
            evidence, coverage = self.judge(self.moves(mirror))
            if evidence.refutes or (coverage is not None and coverage < 0.5):
                continue
            mirror = self._pruned(mirror, coverage)
            if mirror.observations and self.moves(mirror).moved()[self.variables.actions].any():
                verdict = self._passed(mirror, coverage)
                if sum(verdict.parts.values()) >= (2 if coverage is None else len(verdict.parts)):
                    return verdict
        return self._verdict(
            undecided=f"no mirror found in {self.play.steps:,} random steps. The likeliest ones were refuted, "
            "had no evidence for them, or made situations that never arose."
        )

    def _against(self, moves: Permutation, focus: np.ndarray | None = None) -> Evidence:
        key = np.hstack([*moves, [] if focus is None else focus]).tobytes()
        if key not in self._known:
            self._known[key] = against(self.play, moves, focus=focus)
        return self._known[key]

    def judge(self, moves: Permutation) -> tuple[Evidence, float | None]:
        """The evidence against a mirror.

        Where episodes start lopsided, it is of the rules alone, and has a coverage.
        """
        evidence = self._against(moves)
        if evidence.refutes and against(self.play, moves, [STARTS]).sigmas > LOPSIDED:
            return against_rules(self.play, moves)
        return evidence, None

    def _passed(self, mirror: Mirror, coverage: float | None) -> MirrorVerdict:
        now = self.play.tables["now"]
        moves = self.moves(mirror).among(now.variables)
        mirrored, margin = moves(now.values), 0.1 * now.values.std(axis=0) + 1e-6
        outside = (mirrored < now.values.min(axis=0) - margin) | (mirrored > now.values.max(axis=0) + margin)
        return self._verdict(
            coverage=1.0 if coverage is None else coverage,
            unseen=self.variables.named(now.variables[(outside.mean(axis=0) > 0.02) & (moves.signs != 0)]),
            parts={
                _words(part): self._supported(mirror, part, coverage) for part in _parts(mirror, self.variables.spec)
            },
            mirror=mirror.model_dump(exclude_defaults=True),
        )

    def _supported(self, mirror: Mirror, part: Part, coverage: float | None) -> bool:
        """Whether leaving the part out is refuted."""
        try:
            moves = self.moves(_without(mirror, [part]))
        except UserError:  # what is left is no mirror
            return False
        if coverage is not None:
            return against_rules(self.play, moves)[0].refutes
        focus = np.flatnonzero(moves.differs(self.moves(mirror)))
        return self._against(moves, np.r_[focus, moves.order[focus]]).sigmas > SUPPORTED

    def _pruned(self, mirror: Mirror, coverage: float | None, keep: Sequence[Part] = ()) -> Mirror:
        """The mirror without its unsupported parts, unless that refutes it.

        A pair of rays stays if another has evidence.
        """
        rays = [("observations", name) for name, rule in mirror.observations.items() if rule.block_size > 1]
        idle = [
            part
            for part in _parts(mirror, self.variables.spec)
            if part not in keep and not self._supported(mirror, part, coverage)
        ]
        known = {part[0] for part in _parts(mirror, self.variables.spec) if part[0] in rays and part not in idle}
        pruned = _without(mirror, [part for part in idle if part[0] not in known])
        return pruned if not pruned.observations or not self.judge(self.moves(pruned))[0].refutes else mirror


def _parts(mirror: Mirror, spec: BrainSpec) -> Iterator[Part]:
    """Each flipped axis, swap and sign. Entries that trade places share a sign, and a buffer's entities share all."""
    sections = mirror.model_dump()
    rules = {(name, key): rule for name in ("observations", "discrete_actions") for key, rule in sections[name].items()}
    for path, rule in (rules | {("continuous_actions",): sections["continuous_actions"]}).items():
        sensor = spec.sensors[spec.sensor_index(path[-1], "")] if path[0] == "observations" else None
        period = sensor.shape[-1] if sensor and sensor.kind == "buffer" else np.inf
        partner = {right: left for left, right in rule["swap"]} if rule.get("block_size", 1) == 1 else {}
        parts = defaultdict(list)
        for key in ("flip_axes", "swap", "negate"):
            for item in rule.get(key, []):
                parts[key, str(np.mod(partner.get(item, item) if key == "negate" else item, period))].append(item)
        yield from ((path, key, items) for (key, _), items in parts.items())


def _without(mirror: Mirror, parts: Sequence[Part]) -> Mirror:
    sections = mirror.model_dump()
    for path, key, items in parts:
        rule = sections[path[0]][path[1]] if len(path) > 1 else sections[path[0]]
        rule[key] = [item for item in rule[key] if item not in items]
        if len(path) > 1 and not any(rule.get(each) for each in ("flip_axes", "swap", "negate")):
            del sections[path[0]][path[1]]
    return Mirror.model_validate(sections)


def _words(part: Part) -> str:
    path, key, items = part
    return f"{'.'.join(map(str, path))}.{key}: {np.array(items).tolist()}"


def _advice(alternative: Mirror, changes: np.ndarray, variables: Variables) -> str:
    """In words, the alternative's rules for the variables that it changes."""
    spec = variables.spec
    sections = alternative.model_dump(exclude_defaults=True)
    rules = {spec.sensor_index(key, ""): rule for key, rule in sections.get("observations", {}).items()}
    branches = range(len(spec.actions.branches))
    wanted = [(f"discrete_actions.{branch}", sections.get("discrete_actions", {}).get(branch)) for branch in branches]
    wanted.append(("continuous_actions", sections.get("continuous_actions")))
    wanted += [(f"observations.{sensor.name}", rules.get(index)) for index, sensor in enumerate(spec.sensors)]
    return " and ".join(
        f"make {path} {yaml.safe_dump(rule, default_flow_style=True, width=np.inf).strip()}" if rule else f"drop {path}"
        for (path, rule), group in zip(wanted, variables.groups, strict=True)
        if np.isin(group, changes).any()
    )
