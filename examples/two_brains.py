"""Two brains in one pond, with your own step, reward and end-of-episode callbacks."""

import numpy as np

from agents import DQNAgent, Experience
from brains import Brain, BrainSet
from trainer import Trainer


def step_agents(brain_set, transitions, t):
    """Teach each brain its steps, with every penalty doubled."""
    for name, rows in transitions.items():
        if len(rows["rewards"]):  # the frog decides on every second tick only
            rewards = np.where(rows["rewards"] < 0, 2 * rows["rewards"], rows["rewards"])
            experience = Experience(
                rows["states"], rows["actions"], rewards, rows["next_states"], rows["dones"], rows["truncated"], t
            )
            brain_set[name].step(experience)


def count_catches(rewards):
    """Score each agent by what it catches, whatever stings it."""
    return np.asarray(rewards) > 0


def weaker_brain(brain_scores):
    """A round, which is one episode for each agent, is as good as its weaker brain."""
    return min(np.mean(scores) for scores in brain_scores.values())


def half_are_done(dones):
    return np.mean(dones) >= 0.5


def describe(episode, score, scores):
    return f"round {episode}: the weaker brain caught {score:.1f}, and lately {scores.get_mean_sliding_scores():.1f}"


def main(episodes=30):
    with Trainer("builtin:pond", seed=0) as trainer:
        brain_set = BrainSet([Brain(name, agents=[DQNAgent(trainer.specs[name])]) for name in ("Fish", "Frog")])
        trainer.warmup(brain_set, n_episodes=1)
        result = trainer.train(
            brain_set,
            n_episodes=episodes,
            sliding_window_size=5,
            step_agents_fn=step_agents,
            brain_reward_accumulation_fn=count_catches,
            episode_reward_accumulation_fn=weaker_brain,
            end_episode_criteria=half_are_done,
            end_of_episode_score_display_fn=describe,
        )
        _, average = trainer.evaluate(brain_set, n_episodes=1)
    print(f"Greedy play scores {average:.1f} after {result.episodes} episodes for each agent.")
    return result


if __name__ == "__main__":
    main()
