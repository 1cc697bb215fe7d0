"""`fit`: from a graph to a trained model, by any recipe."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pandas as pd
import torch

from ntn_core.checks import one_of
from ntn_core.common import own_layers
from ntn_core.common.backends import one_thread, seeded, seeded_for, usable_device
from ntn_core.common.checkpoints import Checkpoint
from ntn_core.common.choices import ModelChoice, make_settings, own_layer
from ntn_core.common.epochs import Loop, interruptible
from ntn_core.common.memory import device_memory, fits_in_memory
from ntn_core.common.storage import File
from ntn_core.kgc import paths as path_recipe
from ntn_core.kgc import ranking
from ntn_core.kgc.graph import among
from ntn_core.kgc.modern import tuning
from ntn_core.kgc.predictor import mixing, starting, storage
from ntn_core.kgc.predictor.graph import Graph
from ntn_core.kgc.predictor.model import RECIPES, Model
from ntn_core.kgc.recipe import Job, Recipe

_SMALL_GRAPH = 10_000  # Triples.
_COPIES = 4  # Of the weights in training: themselves, Adagrad's sums, and two working copies.


@device_memory()
def fit(
    graph: Graph,
    model: ModelChoice | None = None,
    *,
    recipe: str | None = None,
    paths: bool | path_recipe.Settings | None = None,
    start: Model | File | None = None,
    vectors: pd.DataFrame | None = None,
    freeze: bool = False,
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
        recipe: "modern" (the default), "paper" for the protocol of section 6.1, or "paths" for the
            path network alone.
        paths: Whether to train a path network too and mix it in, or its settings. By default the
            modern recipe does, unless it continues a model that has none. Fewer than five `epochs`
            shorten its training as well, but with `start`, True and no epochs it alone trains.
        start: A model, or its file, to continue from. It supplies the default settings and its
            weights, and its names and facts join those of `graph`. It is not changed.
        vectors: Entity vectors, indexed by name, which training only adjusts. Their length sets
            the dimension.
        freeze: Whether those vectors stay as they are.
        backend: "numba", "torch", or "auto" for the faster one that applies. The paths of a
            mixed model always take "auto".
        device: Where the torch backend trains.
        progress: Whether to show a progress bar.
        on_epoch: Called with each new row of the model's history, once any trials are over. The
            paths of a mixed model have a history of their own.
        keep_on_interrupt: On Ctrl-C, warn and return the best model so far instead of raising.
        checkpoint: A file to save the model to every two minutes, to `start` from after a crash.
        options: Any field of :class:`~ntn_core.kgc.modern.Settings`, or by the recipe of
            :class:`~ntn_core.kgc.paper.Settings` or :class:`~ntn_core.kgc.paths.Settings`.
    """
    if not isinstance(graph, Graph) or len(graph.train) == 0:
        raise ValueError("fit needs a Graph with training triples; see Graph.from_triples")
    if start is not None and not isinstance(start, Model):
        start = storage.load(start, own_layer(model))
    graph.check()
    if freeze and vectors is None:
        raise ValueError("freeze keeps the given vectors as they are, so it needs vectors")
    if start is not None:
        graph = starting.joined(graph, start)
    if model is not None:
        options["model"] = model
    settings = _settings(recipe, start, vectors, options)
    beside = mixing.settings_for(paths, settings, start, options)
    if settings.inductive and vectors is not None:
        raise ValueError('recipe="paths" has no vector for any entity, so it takes no vectors')
    width = _check_size(graph, settings)
    own = None if vectors is None else starting.Vectors.of(vectors, graph, width)
    inertia = torch.zeros(len(graph.entities)) if own is None else own.inertia(freeze)
    saver = None if checkpoint is None else Checkpoint(lambda: search.leader.model.save(checkpoint))

    def looped(fresh: Model, earlier: Model | None, backend: str = backend) -> Loop:
        fresh, facts = fresh.to(usable_device(device)), fresh.graph
        seen = facts.train[:0] if earlier is None else starting.learned(facts, earlier)
        new = ~among(seen, facts.train)
        if earlier is not None and fresh.paths is not None and fresh.settings.epochs == 0:
            fresh.added = facts.train[new]  # So the paths speak for those with untrained vectors.
        job = Job(fresh.scorer, facts, backend, progress, inertia, len(fresh.history), new)
        loop = Loop(fresh, fresh.settings.method(job), progress, saver)
        behind = False  # Vectors have caught up with a new relation by now, but paths have not.
        if earlier is not None and fresh.settings.inductive:
            behind = not np.isin(facts.train[:, 1], starting.trained_on(facts, earlier)[:, 1]).all()
        if loop.trained and fresh.settings.epochs and not behind:
            loop.judge()  # No further epoch need be better.
        return loop

    def begin(settings: Recipe, graph: Graph = graph) -> Loop:
        return looped(_untrained(graph, settings, start, own, network), start)

    with one_thread(len(graph.train) < _SMALL_GRAPH), seeded_for(settings.model, settings.seed):
        network, earlier = None, None if start is None else start.paths
        if beside is not None:
            _check_size(graph, beside)
            network = _untrained(graph, beside.on(graph), earlier)
        search = tuning.Search(begin(settings.on(graph)), begin)
        with interruptible(lambda: search.leader, keep_on_interrupt):
            if settings.tunes(graph):
                search.tune(linear=start is None or start.settings.tunes(graph))
            search.leader.run(settings.epochs, on_epoch=on_epoch)
            search.leader.close()
            if network is not None and network.settings.epochs:
                mixed = cast(Model, search.leader.model)
                mixing.train(looped(network, earlier, "auto"), mixed, start, keep_on_interrupt)
            _finish(search.leader, begin)
    return cast(Model, search.leader.model)


def _untrained(
    graph: Graph,
    settings: Recipe,
    start: Model | None,
    vectors: starting.Vectors | None = None,
    paths: Model | None = None,
) -> Model:
    with seeded(settings.seed):
        model = Model(graph, settings)
    model.paths = paths
    for layer in own_layers.in_model(model.scorer):
        own_layers.check_affine(layer)
    if start is not None:
        starting.take_over(model, start)
    if vectors is not None:
        vectors.put_into(model)
    return model


def _finish(loop: Loop, begin: Callable[[Recipe, Graph], Loop]) -> None:
    """Calibrate. To refit, then start over on all the facts, for as many epochs as did best.

    Paths need only be given them.
    """
    model = cast(Model, loop.model)
    graph, parts = model.graph, model._parts
    for layer in own_layers.in_model(model):  # It may have changed as training went on.
        own_layers.check_affine(layer)
    model.ensure_calibrated()
    if not (model.settings.refit and len(graph.held_out) and loop.rows):
        return
    before = []
    for part in parts:
        part.ensure_calibrated()
        ranks = ranking.ranks(part.scoring, graph.held_out, graph.facts, loop.progress)
        before.append(ranks[ranking.KINDS].to_numpy().reshape(2, -1, 2))
    if not model.settings.inductive:
        epochs = len(loop.rows)
        if "valid_mrr" in loop.rows[0]:
            epochs = 1 + max(range(epochs), key=lambda i: loop.rows[i]["valid_mrr"])
        whole = replace(graph, train=graph.facts, valid=graph.valid[:0], test=graph.test[:0])
        again = begin(replace(model.settings, epochs=epochs), whole)
        again.run(epochs, "refitting")
        again.close()
        model.scorer = cast(Model, again.model).scorer
    for part, own in zip(parts, before, strict=True):
        part.before_refit = own


def _settings(
    recipe: str | None, start: Model | None, vectors: pd.DataFrame | None, options: dict[str, Any]
) -> Recipe:
    if start is not None:
        if recipe not in (None, start.recipe):
            raise ValueError(f"the model to continue from follows the {start.recipe} recipe")
        kept = dict(vars(start.settings))
        if start.history and start.settings.epochs == 0:  # That was meant for one call.
            del kept["epochs"]
        return make_settings(type(start.settings), **kept | options)
    kind = RECIPES[one_of("recipe", recipe or "modern", RECIPES)]
    settings = make_settings(kind, **options)
    if isinstance(vectors, pd.DataFrame) and "dimension" not in options and not kind.inductive:
        with torch.device("meta"):
            per_dimension = settings.layer(1, 1).numbers_per_dimension
        return make_settings(kind, **options, dimension=max(1, vectors.shape[1] // per_dimension))
    return settings.sized()


def _check_size(graph: Graph, settings: Recipe) -> int:
    """Refuse a model too large to train. Returns the numbers per entity."""
    try:
        with torch.device("meta"):
            scorer = settings.scorer(len(graph.entities), len(graph.relations))
    except (RuntimeError, TypeError) as error:
        raise ValueError(
            f"cannot build a model of this size: {str(error).splitlines()[0]}"
        ) from None
    count, layer = sum(p.numel() for p in scorer.parameters()), scorer.layer
    working = settings.working_numbers(graph, layer)
    advice = "Lower the dimension or k, or choose a diagonal model"
    copies = _COPIES + 1 if settings.refit else _COPIES
    if settings.tunes(graph):  # A trial runs beside the best one so far.
        copies, advice = 2 * _COPIES, f"{advice}. A number for n3 also halves the need"
    fits_in_memory(f"training {count:,} parameters", 4 * (copies * count + working), advice)
    return layer.width
