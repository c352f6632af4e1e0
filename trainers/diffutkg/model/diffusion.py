"""The noise schedule, and the forward and reverse steps (Eq. 2-4)."""

import math

import torch
from torch import Tensor, nn

from trainers.diffutkg.settings import DiffusionSettings

LEAST_NOISE, MOST_NOISE = 1e-4, 0.02


class Schedule(nn.Module):
    """Steps are numbered 1..M as in the paper; step 0 is the clean target."""

    signal: Tensor
    """ᾱ, at each step."""

    def __init__(self, settings: DiffusionSettings) -> None:
        super().__init__()
        self.steps = settings.steps
        ramp = settings.scale * torch.linspace(
            LEAST_NOISE, MOST_NOISE, settings.steps, dtype=torch.float64
        )
        # The authors' code takes the ramp for β, and Eq. 3 takes it for 1 - ᾱ.
        signal = (1 - ramp).cumprod(0) if settings.schedule == "released" else 1 - ramp
        signal = torch.cat([signal.new_ones(1), signal.clamp(min=0)])
        self.register_buffer("signal", signal, persistent=False)

    def corrupt(self, clean: Tensor, steps: Tensor, noise: Tensor) -> Tensor:
        """Eq. 2, for [rows, width] targets that each have their own step."""
        signal = self.signal[steps, None]
        return signal.sqrt().to(clean.dtype) * clean + (1 - signal).sqrt().to(clean.dtype) * noise

    def chain(self, length: int) -> list[int]:
        """`length` evenly spaced steps, from M down."""
        return [self.steps - index * self.steps // length for index in range(length)]

    def step_back(self, noisy: Tensor, clean: Tensor, step: int, to: int, noise: Tensor) -> Tensor:
        """Eq. 4: a sample of the Gaussian posterior at step `to`, given the predicted target."""
        now, before = float(self.signal[step]), float(self.signal[to])
        kept = now / before if before else 0.0  # α. Long schedules underflow ᾱ to 0.
        from_clean = math.sqrt(before) * (1 - kept) / (1 - now)
        from_noisy = math.sqrt(kept) * (1 - before) / (1 - now)
        variance = (1 - kept) * (1 - before) / (1 - now)
        return from_clean * clean + from_noisy * noisy + math.sqrt(variance) * noise
