"""The same DQN on CartPole, by us, Stable-Baselines3 and Tianshou: batch 64, and an update for every 4 steps."""

import time

STEPS, FIRST_STEPS, TARGET_UPDATES = 50_000, 512, 100


def timed(train) -> dict:
    train(FIRST_STEPS * 2)  # so that neither side pays for imports or compilation
    wall, cpu = time.perf_counter(), time.process_time()
    train(STEPS)
    return {"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu}


def ours(envs: int, width: int, extras: bool, turn: int) -> dict:
    """`trainer train`, with its metrics, checkpoints and ONNX export."""
    from benchmarks.ours import learn, sets

    hyperparameters = dict.fromkeys(("double", "prioritized"), extras) | {
        "dueling": False,
        "huber_threshold": 1,
        "clip_targets": False,
        "weight_decay": 0,
        "averaged_updates": 1,
        "cut_at_exploration": False,
        "n_step": 3 if extras else 1,
        "batch_size": 64,
        "steps_per_update": 4,
        "buffer_init_steps": FIRST_STEPS,
        "target_update_period": TARGET_UPDATES,
    }
    network = {"hidden_units": width, "normalize": False, "layer_norm": False}
    settings = {"hyperparameters": hyperparameters, "network_settings": network}
    return timed(
        lambda steps: learn(["--env", "gym:CartPole-v1", "--steps", steps, "--num-envs", envs, *sets(settings)], turn)
    )


def stable_baselines3(envs: int, width: int, extras: bool, turn: int) -> dict:
    from stable_baselines3 import DQN
    from stable_baselines3.common.env_util import make_vec_env

    assert not extras, "it has neither priorities nor double Q"

    def train(steps: int) -> None:
        DQN(
            "MlpPolicy",
            make_vec_env("CartPole-v1", envs, seed=turn),
            learning_rate=1e-3,
            buffer_size=100_000,
            learning_starts=FIRST_STEPS,
            batch_size=64,
            train_freq=max(4 // envs, 1),
            gradient_steps=max(envs // 4, 1),
            target_update_interval=4 * TARGET_UPDATES,
            policy_kwargs={"net_arch": [width, width]},
            seed=turn,
        ).learn(steps)

    return timed(train)


def tianshou(envs: int, width: int, extras: bool, turn: int) -> dict:
    import gymnasium
    from tianshou.algorithm import DQN
    from tianshou.algorithm.modelfree.dqn import DiscreteQLearningPolicy
    from tianshou.algorithm.optim import AdamOptimizerFactory
    from tianshou.data import Collector, PrioritizedVectorReplayBuffer
    from tianshou.env import DummyVectorEnv
    from tianshou.trainer import OffPolicyTrainerParams
    from tianshou.utils.net.common import Net

    assert extras

    def train(steps: int) -> None:
        net = Net(state_shape=4, action_shape=2, hidden_sizes=[width, width])
        policy = DiscreteQLearningPolicy(model=net, action_space=gymnasium.spaces.Discrete(2), eps_training=0.05)
        algorithm = DQN(
            policy=policy,
            optim=AdamOptimizerFactory(lr=1e-3),
            n_step_return_horizon=3,
            target_update_freq=TARGET_UPDATES,
            huber_loss_delta=1.0,
        )
        replay = PrioritizedVectorReplayBuffer(100_000, envs, alpha=0.6, beta=0.4)
        copies = DummyVectorEnv([lambda: gymnasium.make("CartPole-v1")] * envs)
        collector = Collector(algorithm, copies, replay, exploration_noise=True)
        collector.collect(n_step=FIRST_STEPS, random=True, reset_before_collect=True)
        algorithm.run_training(
            OffPolicyTrainerParams(
                training_collector=collector,
                max_epochs=1,
                epoch_num_steps=steps - FIRST_STEPS,
                collection_step_num_env_steps=envs,
                update_step_num_gradient_steps_per_sample=0.25,
                batch_size=64,
                verbose=False,
                show_progress=False,
            )
        )

    return timed(train)
