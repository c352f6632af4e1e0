"""DiffuTKG on the shared training loop: the first training, and updates."""
