# Where `default` differed in release 0.2. Runs and sweeps that began under it go on with it.
transfer: {old: false, new: false, network: false, width: 0}
retention: {entities: 0.05, relations: 0.005, energy: 0, relation_share: 1, drift: false, langevin_steps: 5}
