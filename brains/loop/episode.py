"""The records that the acting loop hands out: of an agent's episode, and of a round of all agents."""

from typing import NamedTuple

Running = dict[str, dict[int, int]]  # by brain and slot, the decisions so far of each episode that has not ended


class Episode(NamedTuple):
    """The record of one agent's episode."""

    brain: str
    slot: int
    team: int
    scored: bool  # it is its slot's score in the round
    cut: bool  # the round ended before it did
    length: int
    score: float  # raw rewards, its own and its group's
    learning_reward: float  # after wrappers
    rewarded_steps: int
    final_reward: float  # raw; in a duel it tells a win from a loss
    truncated: bool = False  # the environment ended it by a time limit
    group: int = 0  # unique within its environment instance
    group_score: float = 0.0  # the part of `score` that its group earned
    instance: int = 0  # its environment instance
    group_plays_on: bool = False  # it was knocked out, so its ending is not that of the match
    outdated: bool = False  # it was played with the parameters of an earlier lesson

    @property
    def own_score(self) -> float:
        return self.score - self.group_score

    def after(self, earlier: "Episode | None") -> "Episode":
        """This record, with the totals of the same episode's earlier record added."""
        if earlier is None:
            return self
        totals = "length", "score", "learning_reward", "rewarded_steps", "group_score"
        return self._replace(**{name: getattr(self, name) + getattr(earlier, name) for name in totals})


class Result(NamedTuple):
    """The record of a round: one episode for each agent of an environment instance."""

    instance: int
    t: int
    score: float
    hit_max_t: bool
    cut_episodes: int = 0  # scored ones that were still open
