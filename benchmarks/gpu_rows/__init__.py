"""Workloads on a GPU, each beside torchvision or the best torch idiom. A family has `rows()`."""
