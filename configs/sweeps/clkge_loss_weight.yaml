# The CLKGE paper's study of β₁. As there, β₂ is 1 - β₁.
learner: clkge
base: paper
data: ENTITY
variants:
  β₁ = 0.1: {loss.weight: 0.1, retention.energy: 0.9}
  β₁ = 0.3: {loss.weight: 0.3, retention.energy: 0.7}
  β₁ = 0.5: {loss.weight: 0.5, retention.energy: 0.5}
  β₁ = 0.7: {loss.weight: 0.7, retention.energy: 0.3}
  β₁ = 0.9: {loss.weight: 0.9, retention.energy: 0.1}
  β₁ = 1: {loss.weight: 1, retention.energy: 0}
