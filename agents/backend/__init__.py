"""How a function of tensors runs fast on a device. Nothing here knows an algorithm."""
