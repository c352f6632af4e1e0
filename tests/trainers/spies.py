"""Watching what a learner does while the real training loop runs it."""


def record_steps(monkeypatch, learner_type):
    """Return a list that gains the step of each batch that such a learner trains on from now."""
    steps, inputs = [], learner_type.inputs

    def recording_inputs(self, stage, batch):
        steps.append(batch.step)
        return inputs(self, stage, batch)

    monkeypatch.setattr(learner_type, "inputs", recording_inputs)
    return steps
