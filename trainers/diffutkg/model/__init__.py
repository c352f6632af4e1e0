"""The network: the diffusion denoiser and the learned prior."""
