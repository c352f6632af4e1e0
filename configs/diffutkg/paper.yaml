# The paper's architecture and hyperparameters (its Appendix D), as docs/diffutkg.md reads them.
train:
  epochs: 100
  patience: 10
  batch_size: 512
  batch_scale: 1
  clip: 0
  optimizer: adam
  learning_rate: 0.001
  weight_decay: 1.0e-5
  schedule: constant
  recent_last: false

model:
  denoiser: encoder
  width: 200
  layers: 2
  heads: 4
  feed_forward: 800
  history_length: 64
  dropout: 0.2
  entity_dropout: 0
  subject: false
  name_words: true
  embedding_rate: 1

prior:
  learned: false

diffusion:
  schedule: released
  steps: 200
  scale: 50

loss:
  reconstruction: cross_entropy
  uncertainty: 1.0
  temperature: 0.5
  negatives: 0

inference:
  steps: 1
  refinement: 2
  noise: 1
  embedding_weight: 1

outlook:
  enabled: false

update:
  learning_rate: 0.0002
