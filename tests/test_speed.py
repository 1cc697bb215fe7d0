from dataclasses import replace

import torch

from ntn_core import runs, speed


def test_the_einsum_baseline_is_nn_bilinear():
    theirs, ours, (x1, x2) = (
        torch.nn.Bilinear(5, 5, 3),
        speed._Einsum(5, 5, 3),
        torch.randn(2, 4, 5),
    )
    ours.load_state_dict(theirs.state_dict())
    torch.testing.assert_close(ours(x1, x2), theirs(x1, x2))


def test_every_layer_is_timed_on_inputs_of_one_size(tmp_path):
    tiny = [
        replace(run, settings=replace(run.settings, n=run.settings.n // 96, k=2))
        for run in speed.layer_runs()
    ]
    runs.sweep(tiny, tmp_path)
    records = [runs.find(run, [tmp_path]) for run in tiny]
    assert [r["metrics"]["parameters"] for r in records] == [130, 130, 34, 162, 66, 50, 50]
    assert {len(r["details"]["repeats"]) for r in records} == {7}
