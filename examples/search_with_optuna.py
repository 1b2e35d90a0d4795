"""Searches two of DQN's settings on CartPole, and stops the trials that lag behind. Needs `pip install optuna`."""

import optuna

from trainer import Trainer

SCORE = "Environment/Cumulative Reward"


def objective(trial, steps):
    hyperparameters = {
        "learning_rate": trial.suggest_float("learning_rate", 1e-5, 1e-2, log=True),
        "n_step": trial.suggest_int("n_step", 1, 8),
    }
    settings = {"trainer_type": "dqn", "hyperparameters": hyperparameters, "summary_freq": steps // 10}

    def report(brain, step, metrics):
        if SCORE in metrics:  # it is left out if no episode has ended since the last summary
            trial.report(metrics[SCORE], step)
            if trial.should_prune():
                raise optuna.TrialPruned

    with Trainer("gym:CartPole-v1", seed=0, config={"default_settings": settings}, progress=False) as trainer:
        trainer.train(trainer.brain_set, steps=steps, on_summary=report)
        return trainer.evaluate(trainer.brain_set, n_episodes=5)[1]


def main(trials=20, steps=20_000):
    pruner = optuna.pruners.MedianPruner(n_startup_trials=2, n_warmup_steps=steps // 3)
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0), pruner=pruner)
    study.optimize(lambda trial: objective(trial, steps), n_trials=trials)
    print(f"The best trial scores {study.best_value:.0f}, with {study.best_params}.")
    return study


if __name__ == "__main__":
    main()
