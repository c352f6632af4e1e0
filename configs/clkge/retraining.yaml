# The yardstick: the default scorer and loss, from scratch on everything at every snapshot.
transfer: {old: false, new: false, network: false}
retention: {energy: 0}
memory: {weights: false, replay: all}
