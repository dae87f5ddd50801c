"""A training loop's bookkeeping: progress, checkpoints, and going on after Ctrl-C."""

import signal
import sys
import time

from tqdm import tqdm

import tape

SAVE_EVERY = 300  # seconds, in case the process is killed


def resume(path, parts):
    """Restores a dict of models and optimisers, if there is a checkpoint. Gives its step count."""
    try:
        saved = tape.load(path, like={**parts, "step": 0})
    except FileNotFoundError:
        return 0
    for name, part in parts.items():
        part.load_state_dict(saved[name])
    print(f"Resuming from step {saved['step']} of {path}")
    return saved["step"]


def train(step, count, path, parts):
    """Calls `step(index)`, which gives the loss, for each index that the checkpoint has not seen.

    Ctrl-C lets the current step finish, saves, and exits. A second Ctrl-C stops at once.
    """
    interrupted = False

    def interrupt(*_):
        nonlocal interrupted
        interrupted = True
        signal.signal(signal.SIGINT, previous)

    first, saved_at, average = resume(path, parts), time.monotonic(), None
    previous = signal.signal(signal.SIGINT, interrupt)
    try:
        with tqdm(range(first, count), initial=first, total=count, unit="step") as progress:
            for index in progress:
                loss = float(step(index))
                average = loss if average is None else 0.9 * average + 0.1 * loss
                progress.set_postfix_str(f"loss {average:.3f}", refresh=False)
                stopping = interrupted
                is_due = index + 1 in (1, count) or time.monotonic() - saved_at > SAVE_EVERY
                if stopping or is_due:  # the first save shows early that the path can be written
                    tape.save(path, {**parts, "step": index + 1})
                    saved_at = time.monotonic()
                if stopping:
                    progress.write(f"Saved step {index + 1} to {path}. Run again to go on.")
                    sys.exit(130)
    finally:
        signal.signal(signal.SIGINT, previous)
