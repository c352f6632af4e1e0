# The CLKGE paper's study of the score function, all under ComplEx's settings. TransE and RotatE
# learn little with those: docs/clkge.md has theirs.
learner: clkge
base: paper
data: ENTITY
space:
  model.scorer: {grid: [transe, complex, rotate]}
