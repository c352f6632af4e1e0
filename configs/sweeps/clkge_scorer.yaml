# The CLKGE paper's study of the score function.
learner: clkge
base: paper
data: ENTITY
space:
  model.scorer: {grid: [transe, complex, rotate]}
