"""An encoder for the fish's eyes, which looks for the same things at each position. It is trained and exported too.

In a config, from this folder: `network_settings: {encoders: {eyes: "custom_encoder:Retina"}}`.
"""

from torch import nn

from agents import DQNAgent, RandomAgent
from brains import Brain, BrainSet
from trainer import Trainer


class Retina(nn.Module):
    def __init__(self, shape):  # (positions, channels, eyes)
        super().__init__()
        self.look = nn.Conv1d(shape[1] * shape[2], 8, kernel_size=3, padding=1)

    def forward(self, eyes):  # [agents, positions, channels, eyes] -> [agents, 8, positions]
        return self.look(eyes.flatten(2).transpose(1, 2)).relu()


def main(steps=50_000):
    with Trainer("builtin:pond", seed=0, run_id="retina", force=True) as trainer:
        fish = DQNAgent(trainer.specs["Fish"], encoder={"eyes": Retina})
        brain_set = BrainSet([Brain("Fish", agents=[fish]), Brain("Frog", agents=[RandomAgent()])])
        trainer.train(brain_set, steps=steps)
        print(f"The model for Unity is {trainer.run_dir / 'Fish.onnx'}.")
    return fish


if __name__ == "__main__":
    main()
