"""kinems as a CASA task: `from kinems_casa import kinems`, then call it as you would `tclean`.

This package needs only CASA, and keeps to Python 3.8. kinems itself runs in a subprocess.
"""

from kinems_casa.task import kinems

__all__ = ["kinems"]
