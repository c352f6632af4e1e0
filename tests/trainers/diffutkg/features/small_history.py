"""A small history with shared name words, and sixty queries about it."""

import torch

from data_service.core.facts import with_inverses
from data_service.history.index import History
from tests.support import NO_DROPOUT, TINY, small_events
from trainers.diffutkg.features.names import NameWords
from trainers.diffutkg.scoring.baseline import HALF_LIVES
from trainers.diffutkg.settings import DiffuTKGSettings

SIZE, NOW = 90, 9
FACTS = small_events(entities=SIZE, a_day=120).facts
PAST = with_inverses(FACTS[FACTS[:, 3] < NOW]).tolist()
HISTORY = History(FACTS, SIZE, 3, HALF_LIVES)
WORDS = NameWords.of([f"role{n % 7} (land{n % 11})" if n % 9 else f"only{n}" for n in range(SIZE)])
SUBJECTS, RELATIONS = torch.arange(60) % 20, torch.arange(60) % 6


def settings_with(**changes):
    return DiffuTKGSettings.load("default", TINY | NO_DROPOUT | changes)
