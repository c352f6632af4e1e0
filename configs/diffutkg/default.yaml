# The target-only denoiser with the learned history prior and name words.
# Every other recipe, and every file given to --config that is not complete, changes this one.
train:
  epochs: 4
  patience: 3
  batch_size: 512           # at most: a batch holds one time step's queries
  batch_scale: auto         # batches in a step: one for each worker that the run starts on
  joined_batches: 1         # also joins batches, but leaves the schedule as it is
  clip: 1.0
  optimizer: adamw
  learning_rate: 0.006
  weight_decay: 0.05
  schedule: one_cycle
  recent_last: true         # the last epoch drifts from early time steps to late ones

model:
  denoiser: target_only     # or encoder: history tokens attend to each other, as in the paper
  width: 80
  layers: 1
  heads: 4
  feed_forward: 160
  history_length: 16        # the subject's last events
  dropout: 0.3
  entity_dropout: 0.3       # the share of entities that a step knows by their name alone
  subject: true             # add the subject to the target token
  name_words: true
  relations: true           # false: the ablation without E_r
  intervals: true           # false: the ablation without E_Δt
  diffusion: true           # false: the target token has neither noise nor a step
  embedding_rate: 0.16      # entities and words learn at this share of the rate, lest they memorise
  members: 1                # models that are trained side by side, and averaged

prior:
  learned: true
  width: 64
  partners: 32              # past partners that are scored one by one, for each query
  recent_events: 32768      # of the whole graph, both directions, for the all-entity terms
  half_lives: auto          # of the decayed counts: from the data, or in steps, as [2, 14, 100]
  meetings: 8               # each such pair's last events, read with their relations and ages
  prospects: 16             # further candidates scored so: those that the all-entity terms favour
  profiles: true            # read which relations each entity has lately been in
  short_term: true          # two more all-entity terms, from the query's latest partners
  rivals: true              # a shortlisted candidate's score sees the query's other ones
  direct: true              # a term for every past answer, shortlisted or not, and for the subject
  path_events: 0            # of the whole graph, for six more all-entity terms along longer paths

diffusion:
  schedule: released        # the authors' code; or equation_3
  steps: 200                # M
  scale: 50                 # δ

loss:
  reconstruction: cross_entropy  # mse: the paper's ablation
  uncertainty: 1.0          # the weight of Eq. 9; 0: the ablation without it
  temperature: 0.5          # τ
  negatives: 384            # drawn for each batch, beside the entities that it names; 0: all entities

inference:
  steps: 1                  # denoiser passes; diffusion.steps is the full reverse chain
  refinement: 0             # λ of Eq. 12, which the learned prior replaces
  confidence: true          # Eq. 12 is scaled by the confidence in a seen answer; false: it applies in full
  noise: 0                  # the scale of the noise, at the start and along a chain; 0 takes its mean
  samples: 1                # draws of that noise, whose forecasts are averaged
  embedding_weight: 0.8     # of Eq. 6 beside the prior: embeddings fit the past better than the future

outlook:                    # a second, small model of how often things happen; sweeps leave it out
  enabled: true
  window: 7                 # in time steps: the default of --within, and the window that is scored
  epochs: 4

update:                     # for the command `update`, which may change them
  epochs: 1                 # over the new events
  batch_size: 512
  learning_rate: 0.0006
  transfer: 0.5             # a new actor's row starts at this share of its neighbours' mean (CLKGE, Eq. 3)
  retention: 0.05           # CLKGE's Eq. 25, for each fact that an actor had; both 0: plain fine-tuning
