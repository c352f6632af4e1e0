learner: diffutkg
base: default
data: demo
settings: {train.epochs: 2, train.batch_size: 128, model.width: 32, model.heads: 2,
  model.feed_forward: 64, model.layers: 1, prior.width: 16, prior.partners: 16, prior.recent_events: 2048}
space:
  train.learning_rate:
    log_uniform: [0.0005, 0.02]
  model.history_length:
    choice: [8, 32]
variants: {}
ablation: false
seeds: [0]
search: random
asha: {grace: 1, reduction: 2.0}
budget: {trials: 4}
concurrent: auto
pinned:
  format: 1
  version: null
  fingerprint: c9c4cd40bc73f0e6
  seconds: 86
  decisive:
    learner: diffutkg
    space.train.learning_rate.log_uniform: [0.0005, 0.02]
    space.model.history_length.choice: [8, 32]
    ablation: false
    seeds: [0]
    search: random
    asha.grace: 1
    asha.reduction: 2.0
    settings.train.epochs: 2
    settings.train.patience: 3
    settings.train.batch_size: 128
    settings.train.clip: 1.0
    settings.train.optimizer: adamw
    settings.train.learning_rate: 0.002
    settings.train.weight_decay: 0.05
    settings.train.schedule: one_cycle
    settings.model.denoiser: target_only
    settings.model.width: 32
    settings.model.layers: 1
    settings.model.heads: 2
    settings.model.feed_forward: 64
    settings.model.history_length: 64
    settings.model.dropout: 0.2
    settings.model.entity_dropout: 0.3
    settings.model.subject: true
    settings.model.name_words: true
    settings.model.relations: true
    settings.model.intervals: true
    settings.prior.learned: true
    settings.prior.width: 16
    settings.prior.partners: 16
    settings.prior.recent_events: 2048
    settings.prior.half_lives: [2, 14, 100]
    settings.diffusion.schedule: released
    settings.diffusion.steps: 200
    settings.diffusion.scale: 50
    settings.loss.reconstruction: cross_entropy
    settings.loss.uncertainty: 1.0
    settings.loss.temperature: 0.5
    settings.inference.steps: 1
    settings.inference.refinement: 0
    settings.update.epochs: 1
    settings.update.batch_size: 512
    settings.update.learning_rate: 0.0002
    settings.update.transfer: 0.5
    settings.update.retention: 0.05
    the order of the grid:
    - []
