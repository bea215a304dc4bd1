"""Has the interpreter itself say what a stack is."""

import sys

told = set()


def tell(part):
    """Prints the caller's stack as folded frames, once. Call it on the line that does the work."""
    if part in told:
        return
    told.add(part)
    frame, frames = sys._getframe(1), []
    while frame:
        code = frame.f_code
        name = getattr(code, "co_qualname", code.co_name)
        frames.append(f"{name} ({code.co_filename.rpartition('/')[2]}:{frame.f_lineno})_[j]")
        frame = frame.f_back
    sys.stdout.write(f"{part} {';'.join(reversed(frames))}\n")
    sys.stdout.flush()
