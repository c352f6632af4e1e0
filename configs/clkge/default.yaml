# What measures best on validation without reading an earlier snapshot's training facts.
# Every other recipe, and every file given to --config, changes this one.
train:
  epochs: 5                 # for each snapshot
  patience: 3
  batch_size: 256           # facts; each is asked in both directions
  batch_scale: auto         # batches in a step: one for each worker that the run starts on
  clip: 0
  optimizer: adagrad
  learning_rate: 0.1
  weight_decay: 0
  schedule: hold_then_fall

model:
  scorer: complex           # or transe, rotate, or module:Class for one of your own
  width: 512                # real numbers in a row
  initial_scale: 0.01
  margin: 4                 # of transe and rotate
  self_bias: true           # learn, for each relation, whether a head answers its own question

loss:
  kind: softmax             # or logistic: Eq. 5
  weight: 1                 # β₁
  negatives: 128            # drawn for each batch; softmax also uses the batch's own entities
  negatives_weight: 1       # logistic: a fact's negatives together weigh as much as so many facts
  sampling: uniform         # or bernoulli: which end of a fact logistic corrupts
  n3: 0.035
  unlearn: true             # train against the facts that a snapshot removes

transfer:
  old: false                # Eq. 1-2, which lowers the MRR where old entities gain many facts
  new: true                 # Eq. 3-4
  network: true             # g
  width: 32                 # of g's hidden layer; 0 is that of a row

retention:
  entities: 0               # Eq. 25, for each fact that a row has learned
  relations: 0
  energy: 0.05              # β₂
  relation_share: 0.1       # of β₂, for relations: their many facts would hold them too firmly
  drift: true               # the energy is of a row's change, for each fact that it has learned
  tilt: 0.1                 # the weight of that energy's learned part
  langevin_steps: 2
  langevin_step_size: 0.0001
  rebalance: true           # softmax: spare the entities that this snapshot seldom names
  old_rivals: 0.15          # softmax: the least weight of old answers to old questions; 1 is off

memory:
  weights: true             # start from the last snapshot's model
  optimizer: true           # and from its Adagrad sums, so that settled rows move slowly
  replay: 0                 # earlier training facts to train on again: a number, or all
  train_later: true         # false: train on the first snapshot, and afterwards only transfer

evaluation:
  valid_facts: 2000         # the sample that judges each epoch; reported figures use all
