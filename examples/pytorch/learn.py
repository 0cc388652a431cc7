"""One training step of the model of model.py."""

from model import batch, model

model(batch).float().square().mean().backward()
print("gradients", sum(each.grad.double().abs().sum().item() for each in model.parameters()))
