"""The Numba path: the paper's two training loops, ranking and the softmax loss, on the CPU.

Nothing here defines a model. Each trainer is tested to give the same updates as the torch
trainer of its task.
"""
