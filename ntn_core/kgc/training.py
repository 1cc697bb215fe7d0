"""`fit`: from a graph to a trained model."""

from collections.abc import Callable
from typing import Any

import torch

from ntn_core.checks import one_of
from ntn_core.kgc import paper
from ntn_core.kgc.graph import Graph
from ntn_core.kgc.model import Model
from ntn_core.training import (
    ModelChoice,
    check_loss,
    check_weights,
    choose_backend,
    make_settings,
    progress_bar,
    seeded,
)


def fit(
    graph: Graph,
    model: ModelChoice = "comp",
    *,
    recipe: str,
    backend: str = "auto",
    device: str | torch.device = "cpu",
    progress: bool = True,
    on_epoch: Callable[[dict[str, float]], object] | None = None,
    **options: Any,
) -> Model:
    """Train a link predictor on `graph.train`."""
    one_of("recipe", recipe, ["paper"])
    settings = make_settings(paper.Settings, model=model, **options)
    backend = choose_backend(backend, model, device)
    with seeded(settings.seed):
        network = Model(graph, settings).to(device)
    trainer, draw = paper.make_trainer(network, settings, backend), paper.sampler(graph, settings)
    for epoch in progress_bar(range(1, settings.epochs + 1), progress, unit="epoch"):
        loss = trainer.epoch(*draw()) / len(graph.train)
        check_loss(loss, epoch)
        network.history.append({"epoch": epoch, "loss": loss})
        if on_epoch:
            on_epoch(network.history[-1])
    trainer.sync()
    check_weights(network)
    return network
