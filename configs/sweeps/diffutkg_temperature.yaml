# The DiffuTKG paper's study of the temperature τ of Eq. 9.
learner: diffutkg
base: paper
data: ICEWS14
space:
  loss.temperature: {grid: [0.1, 0.3, 0.5, 0.7, 0.9]}
