# The DiffuTKG paper's four ablations. base=default runs them on the default recipe.
learner: diffutkg
base: paper
data: ICEWS14
ablation: true
variants:
  full: {}
  without relations: {model.relations: false}
  without intervals: {model.intervals: false}
  without uncertainty: {loss.uncertainty: 0}
  MSE loss: {loss.reconstruction: mse}
