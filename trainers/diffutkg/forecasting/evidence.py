"""The past events that speak for a candidate."""

import torch
from torch import Tensor

from data_service.history.index import History, Window
from trainers.diffutkg.features.shortlist import SAME_RELATION

LOOKED_AT = 64


def supporting_events(
    history: History, subjects: Tensor, relations: Tensor, candidates: Tensor, now: int, most: int
) -> Window:
    """For each candidate its own events, the strongest first. [candidates, most].

    They are its meetings with the subject, which the prior reads directly. If it has had none,
    they are its meetings with others, which make it a likely object of the relation for anyone.
    """
    direct = history.meetings(candidates, subjects, now, LOOKED_AT)
    others, has_met = history.window(candidates, now, LOOKED_AT), direct.present[:, :1]
    window = Window(*(torch.where(has_met, *pair) for pair in zip(direct, others, strict=True)))
    # The candidate is the subject of these events, so the relation that was asked is inverted.
    is_same = window.relations == (relations ^ 1)[:, None]
    freshness = torch.exp2(-window.gaps[..., None] / history.half_lives).sum(2)
    strength = torch.where(window.present, (1 + SAME_RELATION * is_same) * freshness, -1)
    best = strength.argsort(dim=1, descending=True, stable=True)[:, :most]
    return Window(*(column.gather(1, best) for column in window))
