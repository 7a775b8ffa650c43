"""The default network: a U-Net on sparse voxels, which labels clouds without PyTorch."""
