"""Checks many random programs, and prints each one that fails."""

import argparse
import faulthandler
import gc
import sys
import time
import traceback
from collections import Counter

from tqdm import tqdm

import tape
from tape.kernels.runtime import cache
from tests.programs import loops, stateful
from tests.programs.checks import check
from tests.programs.writer import LARGE_SHARE, write

parser = argparse.ArgumentParser("python -m tests.programs", description=__doc__)
parser.add_argument("count", type=int)
parser.add_argument("--first", type=int, default=0, help="the first seed")
parser.add_argument("--large", type=float, default=LARGE_SHARE, help="the share with large arrays")
parser.add_argument("--threads", type=int, default=tape.get_num_threads())
parser.add_argument("--guard-pages", action="store_true", help="check the kernels' bounds")
parser.add_argument("--kind", choices=["arrays", "stateful", "loops"], default="arrays")
options = parser.parse_args()
if options.guard_pages:
    from tests import guard_pages  # it needs POSIX

    guard_pages.install()

tape.set_num_threads(options.threads)
gc.set_threshold(50_000)  # saves a tenth of the time
faulthandler.enable()  # after a crash, the trace names the seed: "<program 42>"
other = {"stateful": stateful, "loops": loops}.get(options.kind)
counts, failed = Counter(), []
for seed in tqdm(range(options.first, options.first + options.count), disable=None):
    program = other.write(seed) if other else write(seed, options.large)
    try:
        counts.update(other.check(seed) if other else check(program))
    except Exception:
        failed.append(seed)
        print(program, traceback.format_exc(limit=-2), sep="\n", flush=True)

for kind, count in sorted(counts.items()):
    print(f"{count:7} {kind}")
print(f"{time.process_time():.0f} CPU seconds, {cache.counts['compiled']} kernels compiled")
print(f"{len(failed)} of {options.count} programs failed", *failed)
sys.exit(bool(failed))
