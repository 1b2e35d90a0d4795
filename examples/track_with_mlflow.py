"""Logs each summary of a run to MLflow. Needs `pip install mlflow`; `mlflow ui` then shows the curves."""

import mlflow

from trainer import Trainer


def log_summary(brain, step, metrics):
    """It returns nothing, as a true result would stop the run."""
    mlflow.log_metrics({f"{brain}/{tag}": value for tag, value in metrics.items()}, step=step)


def main(steps=50_000):
    mlflow.set_tracking_uri("sqlite:///mlflow.db")
    with mlflow.start_run() as run, Trainer("builtin:pond", seed=0) as trainer:
        trainer.train(trainer.brain_set, steps=steps, on_summary=log_summary)
    return run.info.run_id


if __name__ == "__main__":
    main()
