# Where `default` differed in release 0.2. Runs and sweeps that began under it go on with it.
prior: {half_lives: [2, 14, 100], direct: false}
