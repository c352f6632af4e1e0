# The DiffuTKG paper's study of the history length L.
learner: diffutkg
base: paper
data: ICEWS14
space:
  model.history_length: {grid: [16, 32, 64, 128]}
