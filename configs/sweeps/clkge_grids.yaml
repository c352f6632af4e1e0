# The CLKGE paper's grids, one setting at a time. FACT is the set on which `paper` is weakest.
learner: clkge
base: paper
data: FACT
variants:
  β₁ = 0.9: {loss.weight: 0.9, retention.energy: 0.1}
  β₁ = 0.6: {loss.weight: 0.6, retention.energy: 0.4}
  rate 0.001: {train.learning_rate: 0.001}
  batch 2048: {train.batch_size: 2048}
  batch 512: {train.batch_size: 512}
  width 100: {model.width: 100}
  width 300: {model.width: 300}
