# Where `default` differed in release 0.2. Runs and sweeps that began under it go on with it.
transfer: {old: false, new: false, network: false, width: 0}
retention: {energy: 0, drift: false, langevin_steps: 5, entities: 0.05, relations: 0.005}
