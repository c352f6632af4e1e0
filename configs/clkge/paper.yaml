# The paper's method, as docs/clkge.md reads it, with values from the grids that it names.
train:
  epochs: 5
  patience: 5
  batch_size: 1024
  batch_scale: 1
  optimizer: adam
  learning_rate: 0.01
  schedule: constant

model:
  scorer: complex
  width: 200
  initial_scale: 0.1
  margin: 12
  self_bias: false

loss:
  kind: logistic
  weight: 0.9
  negatives: 256
  negatives_weight: 256     # Eq. 5 is a plain sum, so each negative weighs as much as a fact.
  sampling: bernoulli
  n3: 0.03                  # Not in the paper. Without it, ComplEx overfits in three epochs.

transfer: {old: true, new: true, network: true}
retention: {energy: 0.1, relation_share: 1, rebalance: false, old_rivals: 1}
memory: {optimizer: false}
