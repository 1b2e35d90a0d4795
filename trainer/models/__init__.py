"""ONNX files as players: ours, and those of mlagents-learn. onnx and onnxruntime are imported with the first file."""

from trainer.models.agent import ModelAgent
from trainer.models.finding import Models, holds_models
from trainer.models.model import Model

__all__ = ["Model", "ModelAgent", "Models", "holds_models"]
