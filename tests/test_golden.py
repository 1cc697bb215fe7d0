"""Both backends against the outputs of the authors' own code."""

from pathlib import Path

import numpy as np
import pytest
import torch

from ntn_core import logic
from ntn_core.kgc import paper
from ntn_core.logic.training import make_trainer

GOLDEN = Path(__file__).parent / "fixtures/golden"
every_layer = pytest.mark.parametrize("name", ["nn", "ntn", "smd", "diag", "comp"])
both_backends = pytest.mark.parametrize("backend", ["torch", "numba"])


def close(ours, theirs, atol=1e-5):
    np.testing.assert_allclose(torch.as_tensor(ours).detach(), theirs, rtol=0, atol=atol)


def loaded(model, golden):
    model.load_state_dict({name: torch.tensor(golden[name]) for name in model.state_dict()})
    return model


def assert_trained_alike(model, golden):
    for name, weight in model.state_dict().items():
        close(weight, golden[f"after.{name}"])


@every_layer
@both_backends
@pytest.mark.parametrize(("normalize", "prefix"), [("step", "kgc"), ("epoch", "kgc_rerun")])
def test_link_prediction(name, backend, normalize, prefix):
    golden, m = np.load(GOLDEN / f"{prefix}_{name}.npz"), 2 if name == "smd" else None
    settings = paper.Settings(name, k=3, m=m, dimension=4, batch_size=6, normalize=normalize)
    triples, negatives = (golden[part].astype(np.int32) for part in ("triples", "negatives"))

    model = loaded(settings.scorer(30, 3), golden)
    head, relation, tail = torch.tensor(triples[0]).long().T
    query = model(model.embeddings[head], relation, 0)
    close(query.scores(model.embeddings[tail, None])[:, 0], golden["scores"])

    for steps in (1, 2, 3):  # An epoch returns the sum of its steps' losses.
        trainer = paper.make_trainer(loaded(model, golden), settings, backend)
        loss = trainer.epoch(np.concatenate(triples[:steps]), np.concatenate(negatives[:steps]))
        close(loss, golden["losses"][:steps].sum(dtype=float), atol=2e-5 * steps)
    trainer.sync()
    assert_trained_alike(model, golden)


@every_layer
@both_backends
def test_logic(name, backend):
    golden, m = np.load(GOLDEN / f"logic_{name}.npz"), 2 if name == "smd" else None
    variant = f"{name}_as_coded" if name in ("ntn", "smd") else name
    settings = logic.Settings(variant, 3, 9, m, weight_decay=1e-3, batch_size=5)
    model = loaded(logic.Model(settings.factory(), "012345", 3, 9), golden)
    rows = (line.split("\t") for line in golden["lines"])
    examples = [logic.Example(label, logic.parse(a), logic.parse(b)) for label, a, b in rows]
    pairs = logic.Pairs.encode(examples, "012345")

    x1, x2, connective = (torch.tensor(golden[part]) for part in ("x1", "x2", "op"))
    close(model.compose(x1, x2, connective.long()).tanh(), golden["compose_out"])
    close(model.compare(x1, x2).tanh(), golden["compare_out"])
    close(model(pairs), golden["logits"])

    trainer = make_trainer(model, pairs, settings, backend)
    close([trainer.epoch(np.arange(5)) for _ in range(3)], golden["losses"])
    trainer.sync()
    assert_trained_alike(model, golden)


@pytest.mark.parametrize("name", ["ntn", "smd"])
def test_the_papers_equations_differ_from_the_code(name):
    golden = np.load(GOLDEN / f"logic_{name}.npz")
    settings = logic.Settings(name, 3, 9, 2 if name == "smd" else None)
    model = loaded(logic.Model(settings.factory(), "012345", 3, 9), golden)
    output = model.compare(torch.tensor(golden["x1"]), torch.tensor(golden["x2"])).tanh()
    assert np.abs(output.detach().numpy() - golden["compare_out"]).max() > 0.1
