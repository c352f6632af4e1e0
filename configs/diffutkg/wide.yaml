# A larger denoiser with a plainer prior, trained against all entities: slower and less accurate.
# It was `default` in version 0.1. Runs and sweeps that began under it go on with it.
train: {epochs: 4, learning_rate: 0.002, recent_last: false}
model:
  width: 200
  layers: 2
  feed_forward: 400
  history_length: 64
  dropout: 0.2
  embedding_rate: 1
prior:
  partners: 64
  half_lives: [2, 14, 100]
  direct: false
  meetings: 0
  prospects: 0
  profiles: false
  short_term: false
  rivals: false
loss: {negatives: 0}
inference: {noise: 1, embedding_weight: 1}
outlook: {enabled: false}
update: {learning_rate: 0.0002}
