seed: 0
train:
  epochs: 1
  patience: 3
  batch_size: 8
  accumulation: 1
  clip: 0.0
  optimizer: adagrad
  learning_rate: 0.1
  weight_decay: 0.0
  schedule: hold_then_fall
  checkpoint_seconds: 300.0
cluster:
  workers: auto
  device: auto
  precision: auto
  zero_stage: 0
  wait_seconds: 600.0
  retries: 2
model:
  scorer: complex
  width: 4
  initial_scale: 0.01
  margin: 4.0
  self_bias: true
loss:
  kind: softmax
  weight: 1.0
  negatives: 8
  sampling: uniform
  n3: 0.035
  unlearn: true
transfer:
  old: false
  new: false
  network: false
retention:
  entities: 0.05
  relations: 0.005
  energy: 0.0
  langevin_steps: 5
  langevin_step_size: 0.0001
  rebalance: true
  old_rivals: 0.15
memory:
  weights: true
  optimizer: true
  replay: 0
  train_later: true
evaluation:
  valid_facts: 2000
pinned:
  format: 1
  learner: clkge
  data:
    source: a test
    store: null
    version: 1
    fingerprint: 8bb1f211b921f32b
    synthetic: false
    layout:
      entities:
      - 13
      - 21
      - 21
      - 27
      relations:
      - 2
      - 3
      - 3
      - 4
  libraries:
    tidegraph: 0.1.0
    torch: 2.13.0+cpu
    ray: 2.61.0
    deepspeed: 0.20.3
    pyarrow: 27.0.0
    numpy: 2.4.6
