"""A model of tokens, with an optimizer and a scheduler of its own."""

import torch
from torch import nn


def model_creator(config):
    net = nn.Sequential(nn.Embedding(9, 4), nn.Flatten(), nn.Linear(20, 2))
    # The same bits on every CPU and in every PyTorch, unlike random ones.
    for parameter in net.parameters():
        parameter.data = (torch.arange(parameter.numel()) * 7 % 11 - 4).view_as(parameter) / 16
    return net


def optimizer_creator(model, config):
    return torch.optim.AdamW(model.parameters(), lr=1 / 64)


def scheduler_creator(optimizer, config):
    return torch.optim.lr_scheduler.StepLR(optimizer, step_size=1, gamma=0.5)
