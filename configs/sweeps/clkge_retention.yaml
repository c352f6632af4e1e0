# The paper's energy model against Eq. 25, both, and neither.
learner: clkge
base: paper
data: ENTITY
ablation: true
variants:
  energy: {}
  L2: {retention: {energy: 0, entities: 0.1, relations: 0.1}}
  both: {retention: {entities: 0.1, relations: 0.1}}
  neither: {retention.energy: 0}
