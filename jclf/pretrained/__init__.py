"""Features of images from a pretrained network: the network, its weights, and a cache of what it gave."""
