"""SHIM"""

from hierisk.store.model_file import load_model as load_model
from hierisk.store.model_file import save_model as save_model
