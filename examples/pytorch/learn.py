"""Adds up the gradients of ten batches, for the model of model.py."""

from model import batch, model

for _ in range(10):
    model(batch).float().square().mean().backward()
print("gradients", sum(each.grad.double().abs().sum().item() for each in model.parameters()))
