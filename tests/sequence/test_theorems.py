from itertools import product

import pytest
import torch

from ntn_core.sequence import Shallow, grid_tensor, theorems, unfold, unfolded_rank, width_bound


def features(M):
    return torch.randn(M, M, dtype=torch.float64)


@pytest.mark.parametrize(("M", "T"), [(3, 1), (4, 2), (3, 3), (2, 5)])
@pytest.mark.parametrize("build", [theorems.universal_shallow, theorems.universal_rnn])
def test_theorem_1(build, M, T):
    H, F = torch.randn((M,) * T, dtype=torch.float64), features(M)
    torch.testing.assert_close(grid_tensor(build(H, F), F), H)


@pytest.mark.parametrize(("M", "rank"), [(4, 1), (4, 2), (4, 3), (3, 3), (3, 7), (2, 5)])
@pytest.mark.parametrize("T", [2, 4, 6])
def test_theorem_2(M, rank, T):
    network = theorems.hard_rnn(F := features(M), T, rank)
    assert max(max(G.shape[1:]) for G in network.G) == rank
    grid = grid_tensor(network, F)
    assert unfolded_rank(grid) == min(M, rank) ** (T // 2)
    if rank >= M:
        torch.testing.assert_close(unfold(grid), 1 - torch.eye(M ** (T // 2)).double())


@pytest.mark.parametrize("rank", [2, 7])
def test_theorem_3(rank):
    network = theorems.collapsing_rnn(F := features(3), 4, rank)
    every = F[torch.tensor(list(product(range(3), repeat=4)))]
    for size in (0, 1e-3, 1e-3):
        for parameter in network.parameters():
            parameter.data += size * torch.randn_like(parameter)
        shallow = theorems.rank_one_equal(network, F)
        assert shallow.rank == 1
        torch.testing.assert_close(shallow(every), network(every))
    with pytest.raises(ValueError, match="x_1 alone"):
        theorems.rank_one_equal(theorems.hard_rnn(F, 4, 3), F)


@pytest.mark.parametrize("width", [1, 2, 3])
def test_the_bound_never_exceeds_a_shallow_networks_true_width(width):
    network = theorems.blank(Shallow, 6, 4, width)
    for parameter in network.parameters():
        parameter.data.normal_()
    assert 1 <= width_bound(unfolded_rank(grid_tensor(network, features(6))), 6, 4) <= width
    assert (width_bound(1000, 10, 6), width_bound(30, 10, 6), width_bound(31, 10, 6)) == (34, 1, 2)


def test_unmet_assumptions_are_refused():
    with pytest.raises(ValueError, match="invertible"):
        theorems.universal_shallow(torch.ones(2, 2), torch.ones(2, 2))
    with pytest.raises(ValueError, match="even"):
        theorems.hard_rnn(features(2), 3, 2)
