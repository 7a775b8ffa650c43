"""What makes a process of ours start sooner."""

import gc
import threading

# Most commands have ended by then, and the rest have loaded their libraries.
LOADING_SECONDS = 3.0


def postpone_collection() -> None:
    """Collect no garbage while libraries load. They leave none, and looking for it takes a tenth of a short command."""
    gc.disable()
    timer = threading.Timer(LOADING_SECONDS, gc.enable)
    timer.daemon = True
    timer.start()
