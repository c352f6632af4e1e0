# For the GDELT benchmark, a dense feed in steps of 15 minutes. Chosen on validation.
train: {epochs: 3, learning_rate: 0.012}
model: {name_words: false}  # The words of its names are mostly codes that hundreds of actors share.
prior:
  partners: 96
  meetings: 16
  half_lives: [1.5, 10, 100]
