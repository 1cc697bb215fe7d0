"""`fit`: from a graph to a trained model, by either recipe."""

import warnings
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch

from ntn_core.checks import one_of
from ntn_core.kgc import modern, paper, storage
from ntn_core.kgc.checkpoints import Checkpoint
from ntn_core.kgc.graph import Graph
from ntn_core.kgc.model import RECIPES, Model, Settings
from ntn_core.kgc.scorer import Scorer
from ntn_core.kgc.splitting import overlap
from ntn_core.memory import device_memory, fits_in_memory
from ntn_core.storage import File
from ntn_core.training import (
    ModelChoice,
    check_loss,
    check_weights,
    choose_backend,
    make_settings,
    one_thread,
    own_layer,
    progress_bar,
    seeded,
    usable_device,
)

_SMALL_GRAPH = 10_000  # Triples.
_COPIES = 4  # Of the weights in training: themselves, Adagrad's sums, and two working copies.


@device_memory()
def fit(
    graph: Graph,
    model: ModelChoice | None = None,
    *,
    recipe: str | None = None,
    start: Model | File | None = None,
    vectors: pd.DataFrame | None = None,
    backend: str = "auto",
    device: str | torch.device = "cpu",
    progress: bool = True,
    on_epoch: Callable[[dict[str, float]], object] | None = None,
    keep_on_interrupt: bool = True,
    checkpoint: File | None = None,
    **options: Any,
) -> Model:
    """Train a link predictor on `graph.train`.

    Args:
        graph: From `load_graph` or `Graph.from_triples`.
        model: "comp" (the default), "nn", "ntn", "smd", "diag", "distmult", "complex", or a
            subclass of `PairLayer`.
        recipe: "modern" (the default), or "paper" for the protocol of section 6.1.
        start: A model, or its file, to continue from. It supplies the default settings and its
            weights, and its names and facts join those of `graph`. It is not changed.
        vectors: Starting entity vectors, indexed by name. Their length sets the dimension.
        backend: "numba", "torch", or "auto" for the faster one that applies.
        device: Where the torch backend trains.
        progress: Whether to show a progress bar.
        on_epoch: Called with each new row of the model's history.
        keep_on_interrupt: On Ctrl-C, warn and return the best model so far instead of raising.
        checkpoint: A file to save the model to every two minutes, to `start` from after a crash.
        options: Any field of `modern.Settings` or `paper.Settings`.
    """
    if not isinstance(graph, Graph) or len(graph.train) == 0:
        raise ValueError("fit needs a Graph with training triples; see Graph.from_triples")
    if start is not None and not isinstance(start, Model):
        start = storage.load(start, own_layer(model))
    graph.check()
    if start is not None:
        if not start.graph.indices[0].isin(graph.entities).any():
            raise ValueError("the model to continue from shares no entity with this graph")
        graph = graph.including(start.graph)
    settings = _settings(
        recipe, start, vectors, options | ({} if model is None else {"model": model})
    )
    _check_size(graph, settings)
    with seeded(settings.seed):
        result = Model(graph, settings)
        if isinstance(settings.model, type):
            _check_affine(result.scorer)
    if start is not None:
        _continue(result, start)
    if vectors is not None:
        _take_vectors(result, vectors)
    result.to(usable_device(device))

    saver = Checkpoint(None if checkpoint is None else partial(result.save, checkpoint))
    if isinstance(settings, paper.Settings):
        backend = choose_backend(backend, settings.model, device)
        epochs = paper.train(result.scorer, graph, settings, backend, saver)
    else:  # Its kernel sees only the affine form, and so serves any layer.
        backend = choose_backend(backend, "comp", device)
        epochs = modern.train(
            result.scorer, graph, settings, backend, len(result.history), progress, saver
        )
    try:
        with (
            one_thread(len(graph.train) < _SMALL_GRAPH),
            closing(epochs),
            progress_bar(None, progress, total=settings.epochs, unit="epoch") as bar,
        ):
            for row in epochs:
                check_loss(row["loss"], len(result.history) + 1)
                result.history.append({"epoch": len(result.history) + 1, **row})
                bar.set_postfix(row, refresh=False)
                bar.update()
                if on_epoch:
                    on_epoch(result.history[-1])
    except KeyboardInterrupt:
        if not keep_on_interrupt:
            raise
        result.interrupted = True
        message = f"interrupted after {len(result.history)} epoch(s); keeping the best model so far"
        warnings.warn(message, stacklevel=3)
    check_weights(result)
    result.zero_grad()
    return result


def _settings(
    recipe: str | None, start: Model | None, vectors: pd.DataFrame | None, options: dict[str, Any]
) -> Settings:
    if start is not None:
        if recipe not in (None, start.recipe):
            raise ValueError(f"the model to continue from follows the {start.recipe} recipe")
        return make_settings(type(start.settings), **vars(start.settings) | options)
    kind = RECIPES[one_of("recipe", recipe or "modern", RECIPES)]
    settings = make_settings(kind, **options)
    if isinstance(vectors, pd.DataFrame) and "dimension" not in options:
        with torch.device("meta"):
            per_dimension = settings.layer(1, 1).numbers_per_dimension
        return make_settings(kind, **options, dimension=max(1, vectors.shape[1] // per_dimension))
    return settings


def _check_size(graph: Graph, settings: Settings) -> None:
    try:
        with torch.device("meta"):
            scorer = settings.scorer(len(graph.entities), len(graph.relations))
    except (RuntimeError, TypeError) as error:
        raise ValueError(
            f"cannot build a model of this size: {str(error).splitlines()[0]}"
        ) from None
    count, layer = sum(p.numel() for p in scorer.parameters()), scorer.layer
    batch = min(settings.batch_size or 1000, 2 * len(graph.train))
    if isinstance(settings, paper.Settings):
        working = 2 * (1 + settings.negatives) * (3 * batch * layer.width + len(graph.train))
    else:
        working = 6 * batch * layer.k * (layer.width + min(settings.negatives, len(graph.entities)))
    advice = "Lower the dimension or k, or choose a diagonal model"
    fits_in_memory(f"training {count:,} parameters", 4 * (_COPIES * count + working), advice)


@torch.no_grad()
def _check_affine(scorer: Scorer) -> None:
    """Scoring many entities at once assumes that the layer is affine in each input."""
    layer, x = scorer.layer, torch.randn(2, 4, scorer.layer.width)
    saved = {name: w.clone() for name, w in layer.state_dict().items()}
    layer.reset_parameters()  # The modern recipe starts too near zero to tell.
    for side in range(2):
        A, c = layer.affine(x[side], side, 0)
        if not torch.allclose((A @ x[1 - side, ..., None])[..., 0] + c, layer(*x, 0), atol=1e-3):
            raise ValueError(f"{type(layer).__name__} is not affine in each of its inputs")
    layer.load_state_dict(saved)


@torch.no_grad()
def _continue(model: Model, start: Model) -> None:
    old, new = start.scorer.state_dict(), model.scorer.state_dict()
    shapes = [{name: w.shape[1:] for name, w in state.items()} for state in (old, new)]
    if shapes[0] != shapes[1] or start.scorer.reciprocal != model.scorer.reciprocal:
        raise ValueError("a continued model must keep its model, dimension, k, m and reciprocal")
    places = [
        a.get_indexer(b) for a, b in zip(start.graph.indices, model.graph.indices, strict=True)
    ]
    for name, _ in model.scorer.named_parameters():
        found = torch.as_tensor(places[name != "embeddings"])
        copies = 2 if model.scorer.reciprocal and name != "embeddings" else 1
        source, target = (w[name].unflatten(0, (-1, copies)) for w in (old, new))
        target[found >= 0] = source.to(target)[found[found >= 0]]
    model.history = list(start.history)
    held_out = np.concatenate([model.graph.valid, model.graph.test])
    if leaked := overlap(model.graph.number(start.graph.triples()), held_out):
        message = f"{leaked:,} held-out triples were trained on by the starting model"
        remedy = "Its graph.extended(facts) keeps the old splits"
        warnings.warn(f"{message}, which flatters the metrics. {remedy}", stacklevel=4)


@torch.no_grad()
def _take_vectors(model: Model, vectors: pd.DataFrame) -> None:
    E = model.scorer.embeddings
    if not isinstance(vectors, pd.DataFrame) or vectors.shape[1] != E.shape[1]:
        raise ValueError(f"vectors must be a DataFrame by name, with {E.shape[1]} columns")
    if (names := vectors.index.astype(str)).has_duplicates:
        raise ValueError(f"vectors has several rows for {names[names.duplicated()][0]!r}")
    values = vectors.apply(pd.to_numeric, errors="coerce").to_numpy(np.float32)
    if (bad := ~np.isfinite(values).all(1)).any():
        raise ValueError(f"the vector of {names[bad][0]!r} is not all finite numbers")
    found = names.get_indexer(model.graph.indices[0])
    if (found < 0).all():
        raise ValueError("no name in the index of vectors is an entity of the graph")
    if (found < 0).any():
        message = (
            f"{(found < 0).sum():,} of {len(E):,} entities have no vector, and start at random"
        )
        warnings.warn(message, stacklevel=4)
    E[torch.as_tensor(found >= 0)] = torch.as_tensor(values[found[found >= 0]]).to(E)
