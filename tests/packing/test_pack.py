import random

import pytest
import torch

from trl_search.packing.pack import Pack


@pytest.mark.parametrize("seed", range(40))
def test_a_pack_holds_each_distinct_prefix_and_prediction_once(seed):
    rng = random.Random(seed)
    rows = [rng.choices([0, 1], k=rng.randint(1, 9)) for _ in range(rng.randint(1, 8))]
    ids = torch.tensor([row + [0] * (9 - len(row)) for row in rows])
    mask = torch.arange(9) < torch.tensor([[len(row)] for row in rows])
    labels = ids.masked_fill(~mask | (torch.arange(9) < torch.tensor([[rng.randint(1, 4)] for _ in rows])), -100)
    packed = Pack.of(ids, mask, labels)

    nodes = {
        tuple(row[: end + 1]): int(packed.node_at[index, end])
        for index, row in enumerate(rows)
        for end in range(len(row))
    }
    assert sorted(nodes.values()) == list(range(packed.input_ids.shape[1]))
    assert all(
        (packed.input_ids[0, node], packed.positions[0, node]) == (prefix[-1], len(prefix) - 1)
        for prefix, node in nodes.items()
    )
    has_loss = labels[:, 1:] != -100
    assert torch.equal(packed.unpack_scores(packed.scored_labels), labels[:, 1:] * has_loss)
    assert torch.equal(packed.unpack_scores(packed.scored_nodes[None]), packed.node_at[:, :-1] * has_loss)
    assert len(packed.scored_nodes) == len(
        {tuple(rows[index][: end + 2]) for index, end in has_loss.nonzero().tolist()}
    )
