# The target-only denoiser with the learned history prior and name words.
# Every other recipe, and every file given to --config, changes this one.
train:
  epochs: 4
  patience: 3
  batch_size: 512           # at most: a batch holds one time step's queries
  clip: 1.0
  optimizer: adamw
  learning_rate: 0.002
  weight_decay: 0.05
  schedule: one_cycle

model:
  denoiser: target_only     # or encoder: history tokens attend to each other, as in the paper
  width: 200
  layers: 2
  heads: 4
  feed_forward: 400
  history_length: 64        # the subject's last events
  dropout: 0.2
  entity_dropout: 0.3       # the share of entities that a step knows by their name alone
  subject: true             # add the subject to the target token
  name_words: true
  relations: true           # false: the ablation without E_r
  intervals: true           # false: the ablation without E_Δt

prior:
  learned: true
  width: 64
  partners: 64              # past partners that are scored one by one, for each query
  recent_events: 32768      # of the whole graph, both directions, for the all-entity terms
  half_lives: [2, 14, 100]  # of the decayed counts, in time steps

diffusion:
  schedule: released        # the authors' code; or equation_3
  steps: 200                # M
  scale: 50                 # δ

loss:
  reconstruction: cross_entropy  # mse: the paper's ablation
  uncertainty: 1.0          # the weight of Eq. 9; 0: the ablation without it
  temperature: 0.5          # τ

inference:
  steps: 1                  # denoiser passes; diffusion.steps is the full reverse chain
  refinement: 0             # λ of Eq. 12, which the learned prior replaces

update:                     # for the command `update`, which may change them
  epochs: 1                 # over the new events
  batch_size: 512
  learning_rate: 0.0002
  transfer: 0.5             # a new actor's row starts at this share of its neighbours' mean (CLKGE, Eq. 3)
  retention: 0.05           # CLKGE's Eq. 25, for each fact that an actor had; both 0: plain fine-tuning
