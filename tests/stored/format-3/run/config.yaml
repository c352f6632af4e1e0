seed: 0
train:
  epochs: 1
  patience: 3
  batch_size: 16
  batch_scale: auto
  fewest_steps: 48
  accumulation: 1
  clip: 1.0
  optimizer: adamw
  learning_rate: 0.006
  weight_decay: 0.05
  schedule: one_cycle
  checkpoint_seconds: 300.0
  recent_last: true
  joined_batches: 1
data:
  since: null
  until: null
  min_count: 1
  valid_from: null
  test_from: null
  period: null
  held_out: null
cluster:
  workers: auto
  cpus: auto
  gpu_share: 1.0
  device: auto
  precision: auto
  zero_stage: 0
  offload: false
  compile: auto
  wait_seconds: 600.0
  retries: 2
  stall_seconds: 180.0
model:
  denoiser: target_only
  width: 4
  layers: 1
  heads: 1
  feed_forward: 4
  history_length: 2
  dropout: 0.3
  entity_dropout: 0.3
  subject: true
  name_words: true
  relations: true
  intervals: true
  diffusion: true
  embedding_rate: 0.16
prior:
  learned: true
  width: 2
  partners: 2
  recent_events: 8
  half_lives:
  - 2.0
  - 14.0
  - 100.0
  meetings: 8
  prospects: 16
  profiles: true
  short_term: true
  rivals: true
diffusion:
  schedule: released
  steps: 200
  scale: 50.0
loss:
  reconstruction: cross_entropy
  uncertainty: 1.0
  temperature: 0.5
  negatives: 384
inference:
  steps: 1
  refinement: 0.0
  noise: 0.0
  embedding_weight: 0.8
update:
  epochs: 1
  batch_size: 512
  learning_rate: 0.0006
  transfer: 0.5
  retention: 0.05
pinned:
  format: 1
  learner: diffutkg
  default_recipe: 1
  data:
    source: store
    store: /tmp/stored/store
    version: 1
    fingerprint: a1cc8a2c7257b492
    synthetic: false
    layout:
      origin: 18628
      step: 1
      valid_from: 18636
      test_from: 18637
      clock: day
      last_step_is_whole: true
    names:
      entities: 6
      relations: 2
      digest: 7b91c3b60f08ba2d
    store_fingerprint: 67d9025dd2d09598
    valid_from: '2021-01-09'
    test_from: '2021-01-10'
  libraries:
    tidegraph: 0.2.0
    torch: 2.13.0+cpu
    ray: 2.61.0
    deepspeed: 0.20.4
    pyarrow: 27.0.0
    numpy: 2.4.6
