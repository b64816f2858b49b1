"""From a job to its results on one device.

The parent (`measurer`, `trial`, `outcome`, `process`) decides what to ask and whom to blame, and loads no driver and
no NumPy. The disposable child (`child`, `checking`, `sampling` and what they import) does the work.
"""

from vkfarm_worker.measuring.measurer import Measurer
from vkfarm_worker.measuring.once import dispatch_once

__all__ = ["Measurer", "dispatch_once"]
