"""Runs ONNX models in Unity's engines, and compares their outputs with onnxruntime's."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime

ENGINES = ("barracuda-2.0.0", "sentis-2.1.0", "inference-2.2.1", "inference-2.4.0")
BATCHES = (1, 2, 3, 4, 5, 6, 7, 24)  # on one worker, as what it has cached from other sizes can change a result
TOLERANCE = 1e-3
TIMEOUT_SECONDS = 300
DOTNET_ENV = {
    "DOTNET_CLI_TELEMETRY_OPTOUT": "1",
    "DOTNET_NOLOGO": "1",
    "DOTNET_GENERATE_ASPNET_CERTIFICATE": "false",
    "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1",
    "DOTNET_EnableDiagnostics": "0",
}


class Failure(Exception):
    """Why a model did not pass."""


def random_input(rng, name, shape):
    if name == "action_masks":
        return rng.random(shape) < 0.8
    if name == "recurrent_in":
        return rng.normal(0, 0.5, shape)
    if len(shape) == 4:  # a camera or a grid
        return rng.random(shape).round(2) * (rng.random(shape) < 0.5)
    if len(shape) == 3:  # a buffer, whose unused rows are zero
        return rng.normal(1, 2, shape) * (rng.random((*shape[:2], 1)) < 0.6)
    return rng.normal(1, 2, shape)


def reference(model):
    """For each batch size: random inputs, and what onnxruntime makes of them."""
    session = onnxruntime.InferenceSession(str(model), providers=["CPUExecutionProvider"])
    names = [o.name for o in session.get_outputs() if o.name.startswith("deterministic_") or o.name == "recurrent_out"]
    if not names:
        raise Failure("no deterministic_* or recurrent_out output to compare")
    rng = np.random.default_rng(0)
    cases = []
    for batch in BATCHES:
        inputs = {
            i.name: random_input(rng, i.name, (batch, *i.shape[1:])).astype(np.float32) for i in session.get_inputs()
        }
        cases.append((inputs, dict(zip(names, session.run(names, inputs), strict=True))))
    return cases


def pack(engine, array):
    if engine.startswith("barracuda"):  # channels come last there
        array = np.moveaxis(array, 1, -1)
    return {"Shape": array.shape, "Values": array.ravel().tolist()}


def run(out_dir, engine, model, cases):
    """The engine's reply, as common/Program.cs defines it."""
    request = {
        "Cases": [{name: pack(engine, a) for name, a in inputs.items()} for inputs, _ in cases],
        "Outputs": [*cases[0][1]],
    }
    with tempfile.TemporaryDirectory() as scratch:
        reply = Path(scratch, "reply.json")
        try:
            process = subprocess.run(
                [out_dir / "dotnet", "exec", out_dir / engine / "engine.dll", model.resolve(), reply],
                input=json.dumps(request),
                env={**os.environ, **DOTNET_ENV},
                cwd=scratch,
                capture_output=True,
                text=True,
                timeout=TIMEOUT_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise Failure(f"no answer in {TIMEOUT_SECONDS} s") from None
        if process.returncode:
            raise Failure(f"crashed with status {process.returncode}: {process.stderr[:300]}")
        return json.loads(reply.read_text())


def compare(reply, cases):
    if reply["Errors"]:
        raise Failure(reply["Errors"][0])
    for backend, results in reply["Backends"].items():
        for batch, (_, expected), outputs in zip(BATCHES, cases, results, strict=True):
            for name, want in expected.items():
                where = f"{backend}, batch {batch}, {name}"
                shape, got = outputs[name]["Shape"], np.array(outputs[name]["Values"], dtype=float)
                if shape[0] != batch or got.size != want.size:
                    raise Failure(f"{where}: shape {tuple(shape)} instead of {want.shape}")
                wrong = np.count_nonzero(~(np.abs(got - want.ravel()) < TOLERANCE))  # NaN is wrong too
                if wrong:
                    raise Failure(f"{where}: {wrong} of {want.size} values differ")


def check(out_dir, model, engines=ENGINES):
    """By engine, why the model fails there, or None. Also prints a line for each."""
    cases, failures = reference(model), dict.fromkeys(engines)
    for engine in engines:
        try:
            reply = run(out_dir, engine, model, cases)
            compare(reply, cases)
            note = " ".join(f"(warning: {warning})" for warning in dict.fromkeys(reply["Warnings"]))
        except Failure as failure:
            note = failures[engine] = str(failure)
        print(f"{'FAIL' if failures[engine] else 'ok':4} {engine:15} {model}", *note.split(), flush=True)
    return failures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out_dir", metavar="ENGINES_DIR", type=Path)
    parser.add_argument("models", metavar="MODEL.onnx", type=Path, nargs="+")
    args = parser.parse_args()
    for needed in ("dotnet", *(f"{engine}/engine.dll" for engine in ENGINES)):
        if not (args.out_dir / needed).is_file():
            parser.error(f"{args.out_dir / needed} is missing")
    failed = [any(check(args.out_dir.resolve(), model).values()) for model in args.models]
    return int(any(failed))


if __name__ == "__main__":
    sys.exit(main())
