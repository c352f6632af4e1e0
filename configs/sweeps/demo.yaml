# A few small forecasters on synthetic events, to see a sweep work.
learner: diffutkg
data: demo
settings:
  train.epochs: 2
  train.batch_size: 128
  model: {width: 32, heads: 2, feed_forward: 64, layers: 1}
  prior: {width: 16, partners: 16, recent_events: 2048}
space:
  train.learning_rate: {log_uniform: [0.0005, 0.02]}
  model.history_length: {choice: [8, 32]}
asha: true
budget: {trials: 4}
