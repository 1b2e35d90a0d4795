"""An old model teaches a brain, until the brain plays as well.

The teacher plays the first episodes, which tells its score. Then the pupil plays, and the teacher only says what it
would have done. Imitation fades while the pupil scores as well as the teacher, and returns if the pupil falls behind.
A teacher's episodes count for nothing but the teacher's score.

A Q-network may play well long before its values are exact enough to rank the actions, and would then forget within
thousands of steps. So a trace of imitation stays, to break near ties, until the pupil is clearly the better player.
"""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from statistics import fmean, variance
from typing import Any

import numpy as np

from agents.base import Advice, Agent
from brains.brain import Brain, BrainSet
from brains.changes import SpecChange
from brains.errors import UserError
from brains.loop.episode import Episode, Running
from brains.loop.step import Step
from brains.specs import BrainSpec
from brains.steps import Action, Experience, States
from trainer.models import Model, ModelAgent
from trainer.training.scoreboard import RecentEpisodes

log = logging.getLogger(__name__)

TURN_STEPS = 2000  # the teacher plays the episodes that begin within so many steps
FEWEST_EPISODES = 5  # behind any score that is compared
LONGEST_EPISODE = 5000  # decisions, after which the pupil takes an episode over, as it may never end
LOOK_STEPS = 1000  # between two comparisons
STAGES = 1, 1 / 2, 1 / 4, 1 / 8, 1 / 16, *[0] * 30  # of imitation. The teacher leaves when the last is passed
TRACE = STAGES.index(0) - 1  # the stage of a pupil that is as good, from which ordinary learning goes on
CLEAR_LEAD = 2  # standard errors
SETBACK = 2  # stages, for a pupil that is behind
PATIENCE = 15  # comparisons. A pupil that gains nothing from so many to the next so many has learned what it can


class Mastery:
    """How far a pupil has come, by its scores and its teacher's."""

    def __init__(self) -> None:
        self.stage = 0
        self.has_caught_up = False  # at any time
        self.forget_scores()

    def forget_scores(self) -> None:
        self.teacher_scores: list[float] = []
        self.plateau = math.inf  # the most that is asked of a pupil that cannot reach its teacher
        self._behind: list[float] = []  # its scores that fell short at the first stage, since it last caught up

    def compare(self, scores: Sequence[float], are_new: bool) -> None:
        """The pupil is as good if it trails by less than the standard error of the difference.

        Long episodes make scores rare. Those that were compared before may let imitation fade, and do nothing else.
        """
        error = math.sqrt(sum(variance(each) / len(each) for each in (scores, self.teacher_scores) if len(each) > 1))
        score, theirs = fmean(scores), fmean(self.teacher_scores)
        if score + error >= min(theirs, self.plateau):
            is_ahead = self.stage > TRACE or score > theirs + CLEAR_LEAD * error
            self.stage += self.stage < TRACE or (are_new and is_ahead)
            if self.stage >= TRACE:  # no sooner, or a lucky comparison now and then would keep the teacher for ever
                self._behind = []
        elif are_new and self.stage:
            self.stage = max(min(self.stage, TRACE + 1) - SETBACK, 0)
        elif are_new:
            self._behind = [*self._behind, score][-2 * PATIENCE :]
            earlier, later = self._behind[:PATIENCE], self._behind[PATIENCE:]
            if len(later) == PATIENCE and fmean(later) <= fmean(earlier):
                self.plateau = fmean(later)


class AdaptedModel(Agent):
    """Plays a model that was made for the behaviour as `known`, in the game as it is now."""

    has_budget = False

    def __init__(self, model: Model, known: BrainSpec, game: BrainSpec, deterministic: bool) -> None:
        super().__init__(game)
        self.has_memory = bool(model.memory_size)
        self._agent, change = ModelAgent(model, known, deterministic=deterministic), SpecChange(known, game)
        self._change = None if change.is_none else change

    def get_action(self, state: States) -> Action:
        if not (change := self._change):
            return self._agent.get_action(state)
        sensors, masks = change.old_sensors(state.sensors), change.old_masks(state.masks)
        action = self._agent.get_action(replace(state, spec=change.old, sensors=sensors, masks=masks))
        return Action(change.new_actions(action.value, state.masks))

    def step(self, experience: Experience) -> None:
        pass


class Teacher:
    """A model that advises one brain. It is kept as the bytes of an ONNX file, so a checkpoint holds it as mere data.

    `spec` is the behaviour as the model knows it, and `source` says where the model came from.
    """

    def __init__(self, model: bytes, spec: BrainSpec, source: str) -> None:
        self.model, self.spec, self.source = model, spec, source
        self.mastery = Mastery()
        self._held: set[int] = set()  # the slots that it plays, each until an episode of it has been scored
        self._helped: set[int] = set()  # those whose episode is partly its work, and so counts for nobody
        self._instances: set[int] = set()  # the environment instances in whose running round it has played
        self._steps = self._played = 0  # since the last metrics
        self._next_look = 0
        self._agents: dict[BrainSpec, list[AdaptedModel]] = {}
        self.is_announced = False
        self.begin_turn()

    def begin_turn(self) -> None:
        """Let the teacher play, to find out its score in the game as it is now."""
        self.mastery.forget_scores()
        self._turn_steps, self._turn_episodes = TURN_STEPS, FEWEST_EPISODES  # that are left
        self._helped |= self._held
        self._held, self._gave_up = set(), False
        self._scores: RecentEpisodes[float] = RecentEpisodes()  # the pupil's
        self._compared = 0  # how many of them there were at the last comparison that had new ones

    @property
    def imitation(self) -> float:
        return STAGES[self.mastery.stage]

    @property
    def leads(self) -> bool:
        return self.mastery.stage < TRACE

    @property
    def is_passed(self) -> bool:
        return self.mastery.stage == len(STAGES)

    def advise(self, states: States) -> Advice:
        if self._turn_steps > 0 or self._turn_episodes > 0:
            beginning = [slot for slot, age in zip(states.slots, states.ages, strict=True) if not age]
            self._held.update(beginning)
            self._turn_episodes -= len(beginning)
        plays = self._cast(states) if self._held else np.zeros(len(states), bool)
        rows = np.flatnonzero(plays).tolist()
        self._steps += len(states)
        self._played += len(rows)
        self._turn_steps -= len(rows)
        best, drawing = self._agents_in(states.spec)
        actions = best.get_action(states).value
        if rows:
            actions[rows] = drawing.get_action(states.take(rows)).value
        return Advice(actions, plays)

    def label(self, states: States) -> np.ndarray | None:
        best = self._agents_in(states.spec)[0]
        return None if best.has_memory else best.get_action(states).value

    def _agents_in(self, game: BrainSpec) -> list[AdaptedModel]:
        """Two players: one gives the best action, which is quicker to learn, and one samples as in Unity.

        They are made when first needed, so that an evaluation needs none.
        """
        if game not in self._agents:
            model = Model(self.source, self.model)
            self._agents = {game: [AdaptedModel(model, self.spec, game, best) for best in (True, False)]}
        return self._agents[game]

    def _cast(self, states: States) -> np.ndarray:
        """The rows [N] that the teacher plays. Their teammates share in what it earns."""
        for slot, age in zip(states.slots, states.ages, strict=True):
            if age >= LONGEST_EPISODE and slot in self._held:
                self._held.remove(slot)
                self._helped.add(slot)
                self._turn_steps, self._turn_episodes, self._gave_up = 0, 0, True
        plays = [slot in self._held for slot in states.slots]
        places = [(slot % states.copies, group) for slot, group in zip(states.slots, states.groups, strict=True)]
        own = {place for place, does in zip(places, plays, strict=True) if does}
        self._instances.update(instance for instance, _ in own)
        for slot, place, does in zip(states.slots, places, plays, strict=True):
            if place[1] and place in own and not does:
                self._helped.add(slot)
        return np.array(plays)

    def has_part_in(self, episode: Episode) -> bool:
        return episode.slot in self._held or episode.slot in self._helped

    def score(self, episode: Episode) -> bool:
        """Take note of a whole episode. True if it was the pupil's alone."""
        is_pupils = not self.has_part_in(episode)
        if is_pupils and not episode.outdated:
            self._scores.add(episode.score, episode.slot, episode.length)
        elif episode.slot not in self._helped and not episode.outdated:
            self.mastery.teacher_scores.append(episode.score)
        self._held.discard(episode.slot)
        self._helped.discard(episode.slot)
        return is_pupils

    def played_in(self, instance: int) -> bool:
        """Whether it had a part in the round of this environment instance, which has just ended."""
        did = instance in self._instances
        self._instances.discard(instance)
        return did

    def advance(self, steps: int, name: str, running: Callable[[], Running]) -> str | None:
        """Compare the scores, if that is due. When ordinary learning first takes over, returns the reason."""
        if steps < self._next_look:
            return None
        self._next_look, mastery, open_episodes = steps + LOOK_STEPS, self.mastery, running().get(name, {})
        if self._held & open_episodes.keys():  # a mean without them would favour short episodes
            return None
        new = self._scores.count - self._compared
        scores = self._scores.window(max(new, FEWEST_EPISODES), open_episodes)[0]
        if mastery.teacher_scores and len(scores) >= FEWEST_EPISODES:
            mastery.compare(scores, are_new := new >= FEWEST_EPISODES)
            self._compared += new * are_new
        elif self._gave_up and self.leads:
            mastery.stage += 1
        if self.leads or mastery.has_caught_up:
            return None
        mastery.has_caught_up = True
        if not (scores and mastery.teacher_scores):
            return "its episodes are too long to compare"
        ours, theirs = fmean(scores), fmean(mastery.teacher_scores)
        has_stalled = mastery.plateau < math.inf and ours < theirs
        return f"it scores {ours:.4g} and its teacher {theirs:.4g}" + ", and imitation adds no more" * has_stalled

    def metrics(self) -> dict[str, float]:
        metrics = {"Teaching/Imitation": float(self.imitation)}
        if self._steps:
            metrics["Teaching/Teacher Share"] = self._played / self._steps
        if self._knows_its_score:
            metrics["Teaching/Teacher Score"] = fmean(self.mastery.teacher_scores)
        self._steps = self._played = 0
        return metrics

    @property
    def _knows_its_score(self) -> bool:
        return bool(self.mastery.teacher_scores) and not self._held and max(self._turn_steps, self._turn_episodes) <= 0

    def state_dict(self) -> dict[str, Any]:
        """A turn that is under way begins again, as its open episodes are lost."""
        mastery = self.mastery
        return {
            "model": np.frombuffer(self.model, np.uint8),
            "spec": self.spec.to_dict(),
            "source": self.source,
            "stage": mastery.stage,
            "plateau": mastery.plateau,
            "has_caught_up": mastery.has_caught_up,
            "scores": mastery.teacher_scores if self._knows_its_score else [],
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "Teacher":
        teacher = cls(state["model"].tobytes(), BrainSpec.from_dict(state["spec"]), str(state["source"]))
        mastery = teacher.mastery
        mastery.stage, mastery.plateau = range(len(STAGES)).index(state["stage"]), float(state["plateau"])
        mastery.has_caught_up = bool(state["has_caught_up"])
        if state["scores"]:
            mastery.teacher_scores = [float(score) for score in state["scores"]]
            teacher._turn_steps = teacher._turn_episodes = 0
        return teacher


def give_teacher(brain: Brain, teacher: Teacher | None) -> None:
    for agent in brain.agents:
        agent.take_teacher(teacher)


def teacher_of(brain: Brain) -> Teacher | None:
    teacher = getattr(brain.agents[0], "teacher", None)
    return teacher if isinstance(teacher, Teacher) else None


class Teaching:
    """What a run does about the teachers of its brains. It has no state of its own."""

    def __init__(self, brain_set: BrainSet) -> None:
        self._brain_set = brain_set

    def _teachers(self) -> dict[str, Teacher]:
        return {name: teacher for name, brain in self._brain_set if (teacher := teacher_of(brain))}

    def sift(self, step: Step) -> None:
        """Take the teachers' episodes and rounds out of a step. Their rows stay, to be learned from."""
        for name, teacher in self._teachers().items():
            step.episodes = [
                episode for episode in step.episodes if not (episode.brain == name and teacher.has_part_in(episode))
            ]
            step.finished = [episode for episode in step.finished if episode.brain != name or teacher.score(episode)]
            step.results = [result for result in step.results if not teacher.played_in(result.instance)]

    def after_lesson(self) -> None:
        """A teacher's score in an easier lesson does not compare."""
        for teacher in self._teachers().values():
            teacher.begin_turn()

    def advance(self, steps: Mapping[str, int], running: Callable[[], Running]) -> None:
        """`steps` are each brain's own."""
        for name, teacher in self._teachers().items():
            if not teacher.is_announced:
                teacher.is_announced = True
                log.info(
                    "%s teaches %r until the pupil plays as well. Scores are the pupil's alone.", teacher.source, name
                )
            at = f"{steps[name]:,}"
            if reason := teacher.advance(steps[name], name, running):
                log.info("Teaching of %r ends at step %s, as %s. Ordinary learning goes on.", name, at, reason)
            if teacher.is_passed:
                give_teacher(self._brain_set[name], None)
                log.info("%r has left its teacher behind at step %s.", name, at)

    def end_for_actors(self) -> None:
        """No teacher runs on remote actors, so one that only stands by has to leave."""
        teachers = self._teachers()
        for name, teacher in teachers.items():
            if not teacher.mastery.has_caught_up:
                raise UserError(
                    f"{teacher.source} teaches {name!r}, and a teacher does not run on remote actors. "
                    "Use --num-envs in place of --actors until teaching has ended, and then --resume with --actors."
                )
        for name in teachers:
            give_teacher(self._brain_set[name], None)
            log.warning("With --actors, %r loses its teacher, which would have stepped in if its score fell.", name)

    def metrics(self, brain: Brain) -> dict[str, float]:
        return teacher.metrics() if (teacher := teacher_of(brain)) else {}

    def state_dict(self) -> dict[str, Any]:
        return {name: teacher.state_dict() for name, teacher in self._teachers().items()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for name, brain in self._brain_set:
            if name in state or teacher_of(brain):
                give_teacher(brain, Teacher.from_state(state[name]) if name in state else None)
