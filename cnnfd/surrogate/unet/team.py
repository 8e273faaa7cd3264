"""The names under which `surrogate.fitting` and `commands.train` import the process group."""

from cnnfd.surrogate.unet.distributed import ProcessGroup as Team
from cnnfd.surrogate.unet.distributed import process_group as joined

__all__ = ["Team", "joined"]
