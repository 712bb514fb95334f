"""A padded batch as a trie: every token that several sequences share is one node."""

from dataclasses import dataclass
from typing import Self

import torch
from torch.nn.functional import pad

IGNORE = -100


@dataclass
class Pack:
    """The nodes are laid out sequence by sequence, each sequence adding only what no earlier one has."""

    input_ids: torch.Tensor
    positions: torch.Tensor
    node_at: torch.Tensor
    """`[sequences, length]`: the node at each place of the padded batch."""
    paths: torch.Tensor
    """End to end, all the nodes of each sequence that adds any."""
    spans: list[tuple[int, int]]
    """For each of those sequences, the position of its first own node, and its length."""
    borders: torch.Tensor
    """Where each of those sequences begins, and the last one ends: among the nodes, and in `paths`."""
    scored_nodes: torch.Tensor
    scored_labels: torch.Tensor
    """With `scored_nodes`, the different predictions that carry loss."""
    score_at: torch.Tensor
    """`[sequences, length - 1]`: the prediction for each shifted label, or -1."""

    @classmethod
    def of(
        cls, input_ids: torch.Tensor, attention_mask: torch.Tensor, labels: torch.Tensor, merge_scores: bool = True
    ) -> Self:
        """Sequences may be padded at either end. With `merge_scores`, a prediction that several make is made once."""
        device, lead = input_ids.device, attention_mask.cpu().int().argmax(1, keepdim=True)
        input_ids, real, labels = (_roll(each.cpu(), -lead) for each in (input_ids, attention_mask.bool(), labels))
        labels = labels[:, 1:]
        node_at = torch.zeros_like(input_ids)
        own = torch.zeros_like(real)
        spans, adds, nodes = [], [], 0
        for row, length in enumerate(real.sum(1).tolist()):
            start = 0
            if row:
                common = ((input_ids[:row] == input_ids[row]) & real[:row] & real[row]).cumprod(1).sum(1)
                start = int(common.max())
                node_at[row, :start] = node_at[common.argmax(), :start]
            if start < length:
                node_at[row, start:length] = torch.arange(nodes, nodes + length - start)
                own[row, start:length] = True
                spans.append((start, length))
                adds.append(row)
                nodes += length - start

        sizes = [(0, 0), *((length - start, length) for start, length in spans)]
        has_loss = labels != IGNORE
        vocabulary = int(labels.max().clamp(min=0)) + 1
        scored = (node_at[:, :-1] * vocabulary + labels)[has_loss]
        scored, inverse = scored.unique(return_inverse=True) if merge_scores else (scored, torch.arange(len(scored)))
        score_at = pad(torch.full_like(labels, -1).masked_scatter(has_loss, inverse), (0, 1), value=-1)
        return cls(
            input_ids=input_ids[own][None].to(device),
            positions=own.nonzero()[None, :, 1].to(device),
            node_at=_roll(node_at, lead).to(device),
            paths=node_at[adds][real[adds]].to(device),
            spans=spans,
            borders=torch.tensor(sizes).T.cumsum(1, dtype=torch.int32).contiguous().to(device),
            scored_nodes=(scored // vocabulary).to(device),
            scored_labels=(scored % vocabulary)[None].to(device),
            score_at=_roll(score_at, lead)[:, :-1].to(device),
        )

    @property
    def longest_path(self) -> int:
        return max(length for _, length in self.spans)

    @property
    def longest_own(self) -> int:
        """The most nodes that one sequence adds."""
        return max(length - start for start, length in self.spans)

    def unpack_scores(self, scores: torch.Tensor) -> torch.Tensor:
        """One value a prediction becomes one a label, and zero where there is no loss."""
        return torch.cat([scores[0], scores.new_zeros(1)])[self.score_at.to(scores.device)]


def _roll(rows: torch.Tensor, shifts: torch.Tensor) -> torch.Tensor:
    """Each row to the right, by its own shift."""
    return rows.gather(1, (torch.arange(rows.shape[1]) - shifts) % rows.shape[1])
