# The yardstick: the default scorer and loss, from scratch on everything at every snapshot.
train: {epochs: 5, patience: 1}
memory: {weights: false, replay: all}
