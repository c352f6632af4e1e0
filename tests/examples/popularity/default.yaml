train:
  epochs: 2
  patience: 2
  batch_size: 128
  clip: 0
  optimizer: adam
  learning_rate: 0.05
  weight_decay: 0
  schedule: constant
