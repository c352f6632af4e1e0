# The paper's energy model against Eq. 25, both, and neither.
learner: clkge
base: paper
data: ENTITY
ablation: true
variants:
  energy: {}
  L2: {retention: {energy: 0, entities: 0.05, relations: 0.005}}
  both: {retention: {entities: 0.05, relations: 0.005}}
  neither: {retention.energy: 0}
