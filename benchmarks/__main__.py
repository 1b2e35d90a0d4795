"""python -m benchmarks [NAME ...] runs these benchmarks, or all."""

import importlib
import sys

NAMES = [
    "speed",
    "large",
    "scenes",
    "headline",
    "pace",
    "advice",
    "calls",
    "scaling",
    "survival",
    "learning",
    "classic",
    "defaults",
    "cameras",
    "tuning",
    "kernels",
    "turns",
    "teams",
    "mirrors",
    "findings",
    "smoothing",
    "recordings",
    "models",
    "teachers",
    "changes",
    "rewards",
    "figures",
]
MODULES = {"scenes": "scenes.suite"}

for name in sys.argv[1:] or NAMES:
    if name not in NAMES:
        sys.exit(f"There is no benchmark {name!r}. Known: {', '.join(NAMES)}.")
    importlib.import_module(f"benchmarks.{MODULES.get(name, name)}").main()
