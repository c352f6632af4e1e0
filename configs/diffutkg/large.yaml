# For hundreds of thousands of entities and more: a step touches only the rows that it uses.
# That takes Adagrad without clipping or weight decay. Several workers then divide the rows.
train:
  clip: 0
  optimizer: adagrad
  learning_rate: 0.05
  weight_decay: 0

update:
  learning_rate: 0.005
