# The DiffuTKG paper's study of the noise scale δ.
learner: diffutkg
base: paper
data: ICEWS14
space:
  diffusion.scale: {grid: [1, 10, 20, 30, 40, 50]}
