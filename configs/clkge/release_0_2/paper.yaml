# Where `paper` differed in release 0.2.
train: {epochs: 20}
model: {scorer: transe, margin: 4}
loss: {weight: 0.9, negatives: 64, negatives_weight: 1, n3: 0}
retention: {entities: 0, relations: 0, energy: 0.1}
