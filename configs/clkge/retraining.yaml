# The yardstick: the default scorer and loss, from scratch on everything at every snapshot.
memory: {weights: false, replay: all}
