"""The noise schedule, and the forward and reverse steps (Eq. 2-4)."""

import math

import torch
from torch import Tensor, nn

from trainers.diffutkg.settings import DiffusionSettings

MIN_NOISE, MAX_NOISE = 1e-4, 0.02  # α_min and α_max of Eq. 3.


class Schedule(nn.Module):
    """The noise schedule. Steps are numbered 1..M as in the paper; step 0 is the clean target."""

    signal: Tensor  # [M + 1]: ᾱ at each step

    def __init__(self, settings: DiffusionSettings) -> None:
        super().__init__()
        self.steps = settings.steps
        levels = torch.linspace(MIN_NOISE, MAX_NOISE, settings.steps, dtype=torch.float64)
        ramp = settings.scale * levels
        # The authors' code takes the ramp for β, and Eq. 3 takes it for 1 - ᾱ.
        signal = (1 - ramp).cumprod(0) if settings.schedule == "released" else 1 - ramp
        signal = torch.cat([signal.new_ones(1), signal.clamp(min=0)])
        self.register_buffer("signal", signal, persistent=False)

    def corrupt(self, clean: Tensor, steps: Tensor, noise: Tensor) -> Tensor:
        """Noise [rows, width] targets, each to its own step (Eq. 2)."""
        signal = self.signal[steps, None]
        return signal.sqrt().to(clean.dtype) * clean + (1 - signal).sqrt().to(clean.dtype) * noise

    def chain(self, length: int) -> list[int]:
        """Return `length` evenly spaced steps, from M down."""
        return [self.steps - index * self.steps // length for index in range(length)]

    def step_back(self, noisy: Tensor, clean: Tensor, step: int, to: int, noise: Tensor) -> Tensor:
        """Sample the Gaussian posterior at step `to`, given the predicted target (Eq. 4)."""
        signal, next_signal = float(self.signal[step]), float(self.signal[to])
        alpha = signal / next_signal if next_signal else 0.0  # Long schedules underflow ᾱ to 0.
        clean_weight = math.sqrt(next_signal) * (1 - alpha) / (1 - signal)
        noisy_weight = math.sqrt(alpha) * (1 - next_signal) / (1 - signal)
        variance = (1 - alpha) * (1 - next_signal) / (1 - signal)
        return clean_weight * clean + noisy_weight * noisy + math.sqrt(variance) * noise
