"""YAML as people write it, read into plain data within fixed limits."""

import re
from pathlib import Path
from typing import Any

import yaml

from brains.errors import UserError, suggest
from brains.trees import Keys, Tree, dotted
from brains.yaml_loader import PLAIN_SCALARS, TAG, Loader

MAX_BYTES, MAX_VALUES, MAX_DEPTH = 1_000_000, 20_000, 32

# Some releases of mlagents-learn write their `behaviors` with this tag. Its items are read as a plain section.
_TRAINER_DICT = re.compile(rf"{TAG}python/object/(apply|new):mlagents\.trainers\.settings\.[\w.]*DefaultTrainerDict")
# Names and arguments stay as they were typed, also where they look like numbers.
TEXT_KEYS = {"behavior", "demo_path", "env_args", "env_path", "init_path", "initialize_from", "results_dir", "run_id"}


class _Reader(Loader):
    def __init__(self, text: str | bytes, source: str) -> None:
        super().__init__(text)
        self.source = source
        self.lines: dict[Keys, int] = {}
        self.depth = self.written = self.expanded = self.characters = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.depth += 1
        self.written += 1
        self.check_limits(self.depth, self.written)
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node

    def check_limits(self, depth: int, values: int) -> None:
        if depth > MAX_DEPTH:
            raise UserError(f"{self.source} is nested more than {MAX_DEPTH} levels deep, which no config needs.")
        if values > MAX_VALUES or self.characters > MAX_BYTES:
            raise UserError(
                f"{self.source} is too large: with its aliases expanded, "
                f"a config may hold {MAX_VALUES:,} values and 1 MB of text."
            )

    def data(self, node: yaml.Node, keys: Keys, depth: int = 1, as_text: bool = False) -> Any:
        self.expanded += 1
        self.check_limits(depth, self.expanded)
        if node.tag == TAG + "map" and isinstance(node, yaml.MappingNode):
            return self.section(node, keys, depth)
        if _TRAINER_DICT.fullmatch(node.tag):
            fields = node.value if isinstance(node, yaml.MappingNode) else []
            return next((self.data(items, keys, depth + 1) for key, items in fields if key.value == "dictitems"), {})
        if node.tag in (TAG + "seq", TAG + "python/tuple") and isinstance(node, yaml.SequenceNode):
            return [self.data(item, (*keys, str(at)), depth + 1, as_text) for at, item in enumerate(node.value)]
        kind = node.tag.removeprefix(TAG)
        if not isinstance(node, yaml.ScalarNode) or kind not in ("str", *PLAIN_SCALARS):
            raise self.fault(node, f"the tag {node.tag!r} is not read. A config holds plain values only.")
        self.characters += len(node.value)
        if kind == "null":
            return None
        if as_text or kind in ("str", "merge"):
            return node.value
        try:
            return self.construct_object(node)
        except (ValueError, LookupError) as error:
            raise self.fault(node, f"{node.value!r} does not fit its tag !!{kind}. Remove the tag.") from error

    def section(self, node: yaml.MappingNode, keys: Keys, depth: int) -> Tree:
        own: Tree = {}
        merged: Tree = {}
        seen: dict[str, int] = {}
        for key_node, value_node in node.value:
            if not isinstance(key_node, yaml.ScalarNode):
                raise self.fault(key_node, "a key must be a name. Put quotes around one that has brackets.")
            key, line = key_node.value, key_node.start_mark.line + 1
            self.characters += len(key)
            if key_node.tag == TAG + "merge":
                shared = self.data(value_node, keys, depth + 1)
                for part in shared if isinstance(shared, list) else [shared]:
                    if not isinstance(part, dict):
                        raise self.fault(key_node, "`<<` takes the alias of a section, such as `<<: *shared`.")
                    merged = {**part, **merged}
                continue
            if key != key.strip("\xa0"):
                raise self.fault(key_node, f"{key!r} has a no-break space, as text from a web page may. Retype it.")
            if key in seen:
                raise self.fault(key_node, f"duplicate key {dotted((*keys, key))}, also on line {seen[key]}. Keep one.")
            seen[key] = self.lines[(*keys, key)] = line
            as_text = key in TEXT_KEYS and not {"hyperparameters", "env_wrappers"} & set(keys)
            own[key] = self.data(value_node, (*keys, key), depth + 1, as_text)
        return {**merged, **own}

    def fault(self, node: yaml.Node, message: str) -> UserError:
        return UserError(f"{self.source}, line {node.start_mark.line + 1}: {message}")


def parse(text: str | bytes, source: str, as_text: bool = False) -> tuple[Any, dict[Keys, int]]:
    """The data in `text`, all its keys as text, and the line of each key. `source` is the file or flag to blame."""
    try:
        reader = _Reader(text, source)
        node = reader.get_single_node()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = ", ".join(filter(None, [error.context, error.problem]))
        cure = "Use spaces in place of tabs." if r"'\t'" in problem else "Check the indentation, colons and quotes."
        if error.problem_mark and "\xa0" in (error.problem_mark.buffer or ""):
            cure = "It holds no-break spaces, as text from a web page may. Replace them with plain ones."
        if "'`'" in problem:
            cure = "Remove the ``` lines of the code fence."
        if "got '?'" in problem:
            cure = "Within braces, put quotes around a name that holds a question mark."
        if "double-quoted" in problem:
            cure = "Close the quotes, and put a path with backslashes in single quotes."
        raise UserError(f"{source}, line {line}: not valid YAML ({problem}). {cure}") from error
    except yaml.reader.ReaderError as error:
        raise UserError(
            f"{source} is not UTF-8 text ({error.reason} at position {error.position}). Save it as UTF-8."
        ) from error
    except UserError:
        raise
    except (ValueError, OverflowError) as error:  # an escape beyond Unicode
        raise UserError(f"{source}: not valid YAML ({error}). Put text with backslashes in single quotes.") from error
    return (reader.data(node, (), as_text=as_text) if node else None), reader.lines


def read(path: Path) -> tuple[Tree, dict[Keys, int]]:
    """A config file's sections, and the line of each key."""
    if path.suffix in (".x86_64", ".exe", ".app"):
        raise UserError(f"{path} is a build, and no config. Put --env before it.")
    if (config := path / "configuration.yaml").is_file():
        advice = f"Give {config} for a new run like it, or carry on with --run-id {path.name} --resume."
        raise UserError(f"{path} is a run's folder, and no config. {advice}")
    if path.suffix in (".onnx", ".nn", ".pt", ".ckpt"):
        raise UserError(f"{path} holds a trained model, and is no config. Give the path of a YAML file.")
    try:
        with path.open("rb") as file:
            text = file.read(MAX_BYTES + 1)
    except OSError as error:
        if path == Path("editor"):
            raise UserError("editor is an environment, and no config. Put --env before it.") from error
        if (Path("results") / path / "configuration.yaml").is_file():
            raise UserError(f"{path} is the id of a run, and no config. Put --run-id before it.") from error
        nearby = {other.name for other in path.parent.glob("*.y*ml")} - {path.name}
        hint = f"{suggest(path.name, nearby)} " if nearby else ""
        raise UserError(
            f"Cannot read the config {path}: {error.strerror}. {hint}"
            "Give the path of a YAML file. An environment goes after --env, and a path with spaces in quotes."
        ) from error
    if len(text) > MAX_BYTES:
        raise UserError(f"{path} is too large: a config may have 1 MB. Is it the right file?")
    tree, lines = parse(text, str(path))
    if not isinstance(tree, dict | None):
        raise UserError(f"{path} is not a config: it must hold sections such as `behaviors:`.")
    return tree or {}, lines


class _Writer(yaml.SafeDumper):
    """Quotes whatever either this reader or one for YAML 1.1 would not take for text."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, style if value.isprintable() else '"')


for _tag, _pattern in _Reader.yaml_implicit_resolvers[None]:
    _Writer.add_implicit_resolver(_tag, _pattern, None)


def dump(data: Any) -> str:
    return yaml.dump(data, Dumper=_Writer, sort_keys=False, allow_unicode=True, width=float("inf"))
