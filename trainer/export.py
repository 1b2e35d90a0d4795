"""Writes a brain as the ONNX file that Unity loads."""


def export_brain(brain, folder):
    return []


def unity_notes(brain, wrappers):
    return []
