# The DiffuTKG paper's study of the weight λ of Eq. 12.
learner: diffutkg
base: paper
data: ICEWS14
space:
  inference.refinement: {grid: [0, 1, 2, 3, 4]}
