# The CLKGE paper's ablations.
learner: clkge
base: paper
data: ENTITY
ablation: true
variants:
  full: {}
  without transfer: {transfer: {old: false, new: false}}
  without g: {transfer.network: false}
  without retention: {retention.energy: 0}
  only transfer: {memory.train_later: false}  # what the paper calls "without retention"
