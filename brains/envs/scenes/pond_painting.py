"""Paints one arena of the pond."""

from collections.abc import Iterable

import numpy as np

from brains.envs.scenes.canvas import CORAL, CREAM, GOLD, NIGHT, Canvas

PAD_SPACING = 0.36


def paint(
    tick: int,
    fish: tuple[complex, complex, float],  # place, heading, spin
    prey: Iterable[tuple[complex, complex]],  # place, course
    stingers: Iterable[complex],
    pads: Iterable[complex],  # these, the frog and the fly are counted in pads
    frog: tuple[complex, complex],  # place, heading
    fly: complex,
) -> np.ndarray:
    canvas = Canvas(320, 320, reach=1.14, colour="#5f9457")
    shores = {1.1: "#7fab62", 1.07: "#e3d3a1", 1.02: "#62b8bd", 0.95: "#4aa6b5", 0.8: "#3b95ac", 0.55: "#3187a3"}
    for radius, colour in shores.items():
        canvas.disc(0, radius, colour)
    for number, pad in enumerate(pads):
        rim = np.exp(1j * (2.4 * number + np.linspace(0.3, 2 * np.pi - 0.3, 30)))
        canvas.polygon(PAD_SPACING * pad + 0.075 * np.append(rim, 0), "#8fd18a90")
    for place, course in prey:
        canvas.polygon(place + course * np.array([0, -0.055 + 0.022j, -0.055 - 0.022j]), GOLD)
        canvas.oval(place, 0.032, 0.018, course, GOLD)
    for place in stingers:
        spikes = np.resize([0.06, 0.03], 18) * np.exp(1j * (np.arange(18) * np.pi / 9 + 0.05 * tick))
        canvas.polygon(place + spikes, "#5b2a86")
        canvas.disc(place, 0.018, "#c9a0ec")
    _fish(canvas, *fish, tick)
    _frog(canvas, PAD_SPACING * frog[0], frog[1])
    for side in (1, -1):
        wing = np.exp(1j * side * (0.3 + 0.4 * (tick % 2)))
        canvas.oval(PAD_SPACING * fly + 0.024 * side * wing, 0.024, 0.012, wing, CREAM)
    canvas.oval(PAD_SPACING * fly, 0.024, 0.014, 1j, NIGHT)
    return canvas.to_array()


def _fish(canvas: Canvas, place: complex, heading: complex, spin: float, tick: int) -> None:
    tail = heading * np.exp(1j * (0.25 * np.sin(np.pi * tick / 2) - 0.5 * spin))
    canvas.polygon(place - 0.08 * heading + tail * np.array([0.02, -0.1 + 0.06j, -0.07, -0.1 - 0.06j]), "#fba57f")
    canvas.polygon(place + heading * np.array([0.05, -0.03 + 0.09j, -0.01, -0.03 - 0.09j]), "#fba57f")
    canvas.oval(place, 0.1, 0.048, heading, CORAL)
    canvas.oval(place - 0.02 * heading, 0.035, 0.026, heading, CREAM)
    for side in (1j, -1j):
        canvas.disc(place + heading * (0.06 + 0.026 * side), 0.01, NIGHT)


def _frog(canvas: Canvas, place: complex, heading: complex) -> None:
    for side in (1j, -1j):
        canvas.oval(place + heading * (0.045 * side - 0.028), 0.036, 0.017, heading * (0.8 + 0.6 * side), "#1f6b35")
    canvas.oval(place, 0.058, 0.044, heading, "#2f8f43")
    for side in (1j, -1j):
        canvas.disc(place + heading * (0.042 + 0.026 * side), 0.017, CREAM)
        canvas.disc(place + heading * (0.046 + 0.026 * side), 0.009, NIGHT)
