"""A model as one safetensors file. docs/own-graph.md describes the format."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from ntn_core.files import replacing
from ntn_core.kgc.graph import SPLITS, Graph
from ntn_core.kgc.model import RECIPES, Model
from ntn_core.layers import PairLayer
from ntn_core.training import seeded

FORMAT, VERSION = "ntn-core link predictor", 2


class ModelFileError(ValueError):
    """A file is not a whole model that this release can read."""


def save(model: Model, path: str | os.PathLike[str]) -> None:
    graph, settings = model.graph, dict(vars(model.settings))
    if own := isinstance(settings["model"], type):
        settings["model"] = settings["model"].__name__
    about = {
        "entities": graph.entities,
        "relations": graph.relations,
        "recipe": model.recipe,
        "settings": settings,
        "own_layer": own,
        "history": model.history,
        "interrupted": model.interrupted,
    }
    # In a tensor, because safetensors caps its header at 100 MB and names can pass that.
    encoded = bytearray(json.dumps(about, default=lambda number: number.item()).encode())
    tensors = {f"weights.{k}": w.cpu().contiguous() for k, w in model.scorer.state_dict().items()}
    tensors |= {f"facts.{name}": torch.tensor(graph.split(name)) for name in SPLITS}
    tensors["about"] = torch.frombuffer(encoded, dtype=torch.uint8)
    metadata = {"format": FORMAT, "format_version": str(VERSION), "sha256": _checksum(tensors)}
    with replacing(Path(path).expanduser()) as temporary:
        temporary.write_bytes(safetensors.torch.save(tensors, metadata))


def load(path: str | os.PathLike[str], layer: type[PairLayer] | None = None) -> Model:
    """Read a saved model onto the CPU. One with a layer of your own needs its class as `layer`."""
    tensors = _read(Path(path).expanduser())
    try:
        about: dict[str, Any] = json.loads(tensors["about"].numpy().tobytes())
        if about["own_layer"]:
            if layer is None:
                name = about["settings"]["model"]
                raise ValueError(f"it uses your own layer: call kgc.load(path, layer={name})")
            about["settings"]["model"] = layer
        splits = (tensors[f"facts.{name}"].numpy() for name in SPLITS)
        graph = Graph(tuple(about["entities"]), tuple(about["relations"]), *splits)
        if about["recipe"] == "paper":
            about["settings"].setdefault("normalize", "epoch")  # Version 1 knew no other.
        settings = RECIPES[about["recipe"]](**about["settings"])
        weights = {k.removeprefix("weights."): w for k, w in tensors.items() if "weights." in k}
        with torch.device("meta"):  # Settings that disagree with the weights allocate nothing.
            Model(graph, settings).scorer.load_state_dict(weights, assign=True)
        with seeded(0):
            model = Model(graph, settings)
        model.scorer.load_state_dict(weights, assign=True)
        model.history, model.interrupted = about["history"], about["interrupted"]
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ModelFileError(f"cannot load {path}: {cause}") from None
    return model


def _read(path: Path) -> dict[str, Tensor]:
    if not path.is_file():
        raise ModelFileError(f"{path}: no such file")
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            version = metadata.get("format_version", "")
            if metadata.get("format") != FORMAT or not version.isdecimal():
                raise ModelFileError(f"{path} is a safetensors file, but not an ntn-core model")
            if int(version) > VERSION:
                raise ModelFileError(
                    f"{path} has format version {version}, newer than this release's {VERSION}. "
                    "Upgrade ntn-core"
                )
            # Copies, so that the model outlives its file.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise ModelFileError(f"{path} is truncated, or is not a saved model ({error})") from None
    if metadata.get("sha256") != _checksum(tensors):
        raise ModelFileError(f"{path} is damaged: its content does not match its checksum")
    return tensors


def _checksum(tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for _, tensor in sorted(tensors.items()):
        digest.update(tensor.flatten().view(torch.uint8).numpy().data if tensor.numel() else b"")
    return digest.hexdigest()
