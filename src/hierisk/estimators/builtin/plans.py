"""How much work the built-in model spends on each member: by default, and when it must be fast."""

from __future__ import annotations

from dataclasses import dataclass

from hierisk.estimators.builtin.network import Family, Recipe


@dataclass(frozen=True, kw_only=True)
class TrainingPlan:
    columns: int
    """The most label columns that are blended. The forest alone scores the others."""
    components: int
    """What the forest and the networks see of wide sparse features."""
    held_out_rows: int
    """Folds are held out until they would pass this many rows."""
    leaf_sizes: tuple[int, ...]
    trial_trees: int
    trees: int
    families: tuple[Family, ...]
    """Networks for noisy labels and for clean ones. The held-out error chooses."""
    networks: int
    rows_for_choice: int
    """The kernel and its penalty are chosen on this many rows."""
    exact_rows: int
    """Past this many rows the kernel is approximated, and half as many networks are trained."""
    landmarks: int


_DEEP = Recipe((512, 256, 256), 0.2, 0.5, 3e-3, 80)

DEFAULT = TrainingPlan(
    columns=4096,
    components=256,
    held_out_rows=3000,
    leaf_sizes=(1, 3, 6),
    trial_trees=60,
    trees=500,
    families=(
        (_DEEP, Recipe((512, 256), 0.1, 0.7, 3e-3, 80), _DEEP),
        (Recipe((384, 384), 0.05, 0.25, 4e-3, 80),),
    ),
    networks=4,
    rows_for_choice=2000,
    exact_rows=12_000,  # a kernel matrix of 0.6 GB
    landmarks=3000,
)

FAST = TrainingPlan(
    columns=1024,
    components=64,
    held_out_rows=0,
    leaf_sizes=(1, 4),
    trial_trees=15,
    trees=50,
    families=(
        (Recipe((256, 128), 0.2, 0.5, 8e-3, 35, most_steps=1200),),
        (Recipe((256, 128), 0.05, 0.15, 8e-3, 35, most_steps=1200),),
    ),
    networks=2,
    rows_for_choice=700,
    exact_rows=5000,
    landmarks=1500,
)
