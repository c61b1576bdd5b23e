"""SHIM"""

from hierisk.inputs.forms import Container as Container
from hierisk.inputs.forms import Form as Form
from hierisk.inputs.forms import Kind as Kind
