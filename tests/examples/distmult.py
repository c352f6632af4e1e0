"""A scorer of one's own, for `model.scorer=tests.examples.distmult:DistMult`."""

from trainers.clkge import Scorer


class DistMult(Scorer):
    def tail(self, heads, relations):
        return heads * relations

    def relation(self, heads, tails):
        return heads * tails
