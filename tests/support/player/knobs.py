from dataclasses import dataclass


@dataclass
class Knobs:
    """What `make_build` can turn. A step is one answer with actions, counted over the whole launch."""

    scene: str
    bodies: int | None = None  # per behaviour and area; None is the scene's own number
    version: str = "1.5.0"  # "API-4" to "API-10" call the old method, and serve any scene in lockstep
    host: str = "127.0.0.1"  # the loopback address to dial
    late: int = 30  # pair: the engine ticks after launch before the first Lifter exists
    grouped: bool = False  # pair: a Lifter is in its group from the start, and not only once it is paid
    package: str = "2.3.0-exp.3"  # camera: from 3.0 on, it is declared channels-first
    png: bool = True  # camera, grid
    channels: int = 3  # camera: 1 is grey, and more than 3 are joined images
    size: tuple[int, int] = (20, 24)  # camera: height, width
    brightness: float = 1.0  # camera: a factor on uncompressed pixels
    sensor: str | None = None  # camera, grid: the sensor's name, in place of Unity's default
    tags: int = 1  # grid: its channels
    stacks: int = 1  # grid: its Observation Stacks
    value: float = 1.0  # grid: what a detected object puts into its cell
    uneven: bool = False  # duel: team 1 has one more action
    edited: bool = False  # continuous: it has one more sensor, one more entry and one more action
    demo: str | None = None  # demo: the recording's path
    own_channel: bool = False  # write to a side channel that no trainer knows

    # Faults.
    sleep: float = 0.0  # seconds per step
    crash_after: int | None = None  # steps; it exits with code 3, and 0 means before it connects
    quit_after: int | None = None  # steps; it says goodbye and exits with code 0
    hang_after: int | None = None  # steps; it then ignores the channel and every signal that it can
    never_connect: bool = False
    nan_after: int | None = None  # steps
    nan_in: str = "sensor"  # every agent's first sensor, or "reward"
    once: bool = False  # only one launch of this build crashes, quits or hangs
    only_seed: int | None = None  # faults hit only the launch with this seed,
    only_port: int | None = None  # or this port
