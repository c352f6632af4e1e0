seed: 0
train:
  epochs: 1
  patience: 3
  batch_size: 16
  accumulation: 1
  clip: 1.0
  optimizer: adamw
  learning_rate: 0.002
  weight_decay: 0.05
  schedule: one_cycle
  checkpoint_seconds: 300.0
cluster:
  workers: auto
  device: auto
  precision: auto
  zero_stage: 0
  wait_seconds: 600.0
  retries: 2
model:
  denoiser: target_only
  width: 4
  layers: 1
  heads: 2
  feed_forward: 4
  history_length: 6
  dropout: 0.2
  entity_dropout: 0.3
  subject: true
  name_words: true
  relations: true
  intervals: true
prior:
  learned: true
  width: 4
  partners: 4
  recent_events: 40
  half_lives:
  - 2.0
  - 14.0
  - 100.0
diffusion:
  schedule: released
  steps: 10
  scale: 50.0
loss:
  reconstruction: cross_entropy
  uncertainty: 1.0
  temperature: 0.5
inference:
  steps: 1
  refinement: 0.0
pinned:
  format: 1
  learner: diffutkg
  data:
    source: a test
    store: null
    version: 1
    fingerprint: 7bf44064f8f1ff36
    synthetic: false
    layout:
      origin: 0
      step: 1
      valid_from: 6
      test_from: 8
  libraries:
    tidegraph: 0.1.0
    torch: 2.13.0+cpu
    ray: 2.61.0
    deepspeed: 0.20.3
    pyarrow: 27.0.0
    numpy: 2.4.6
