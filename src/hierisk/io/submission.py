"""SHIM"""

from hierisk.io.decisions import submission_heading
from hierisk.io.decisions import write_submission as write_submission

heading = submission_heading
