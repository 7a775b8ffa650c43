"""Datasets, augmentations, networks, training and scores, on clouds in memory."""

from phytoscan.core.exports import lazy_exports

__all__, __getattr__ = lazy_exports(
    __name__,
    {
        "networks.base": ["Architecture", "Batch"],
        "augment.augmenter": ["Augmenter"],
        "datasets.dataset": ["Dataset", "Example"],
        "model": ["Model", "segment_cloud"],
        "training.recipes": ["Augmentation", "Recipe", "preset"],
        "training.loop": ["train_model"],
    },
)
