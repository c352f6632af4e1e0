# The paper's method, as docs/clkge.md reads it, with values from the grids that it names.
train:
  epochs: 20
  patience: 5
  batch_size: 1024
  batch_scale: 1
  optimizer: adam
  learning_rate: 0.01
  schedule: constant

model:
  scorer: transe
  width: 200
  initial_scale: 0.1
  self_bias: false

loss:
  kind: logistic
  weight: 0.9
  negatives: 64
  sampling: bernoulli
  n3: 0

transfer: {old: true, new: true, network: true}
retention: {entities: 0, relations: 0, energy: 0.1, rebalance: false, old_rivals: 1}
memory: {optimizer: false}
