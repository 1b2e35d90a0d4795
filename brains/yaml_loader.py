"""Reads YAML's plain values as people mean them, in a config and in --env-args alike."""

import re
from typing import Any

import yaml

TAG = "tag:yaml.org,2002:"
# PyYAML follows YAML 1.1, where 1e-4 is text, 010 is eight, 1:30 is ninety and 2030-01-01 is a date.
PLAIN_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"(?i:true|false|yes|no|on|off)",
    "int": r"[-+]?[0-9](_?[0-9]){0,30}|0x[0-9a-fA-F]{1,30}",
    "float": r"[-+]?([0-9](_?[0-9])*(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?|[-+]?\.(?i:inf|nan)",
    "merge": r"<<",
}


class Loader(yaml.SafeLoader):
    yaml_implicit_resolvers: Any = {  # noqa: RUF012 - PyYAML's own attribute
        None: [(TAG + kind, re.compile(rf"(?:{pattern})\Z")) for kind, pattern in PLAIN_SCALARS.items()]
    }


Loader.add_constructor(TAG + "int", lambda _, node: int(node.value, 16 if "x" in node.value else 10))
