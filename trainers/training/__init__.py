"""From a request to a trained model: the plan, the Ray Train job and the training loop."""
