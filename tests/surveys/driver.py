"""Runs the first config of every model family that an OpenMMLab package ships."""

import argparse
import multiprocessing
import os
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

TIME_LIMIT = 240  # Seconds per family.


class LeftOut(Exception):
    """The family does not count, for this reason: it needs another package, say."""


def first_configs(package):
    """By family. Folders of shared fragments are not families."""
    root = Path(package.__file__).parent / ".mim/configs"
    folders = [each for each in sorted(root.iterdir()) if each.name not in ("_base_", "common")]
    return {folder.name: min(found) for folder in folders if (found := list(folder.glob("*.py")))}


def _refuse_network(event, _arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise LeftOut("needs a download")


def _last_line(error):
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"


def _attempt(infer, config, verbose, sender):
    sys.addaudithook(_refuse_network)
    with tempfile.TemporaryDirectory() as folder, Path(os.devnull).open("w") as nowhere:
        os.chdir(folder)
        if not verbose:
            os.dup2(nowhere.fileno(), 1)
            os.dup2(nowhere.fileno(), 2)
        try:
            sender.send(("runs", infer(config) or ""))
        except LeftOut as reason:
            sender.send(("left out", str(reason)))
        except Exception as error:
            traceback.print_exc()
            sender.send(("FAILS", _last_line(error)))


def _outcome(infer, config, verbose):
    """From a fork, which shares the imports but no registries, and may crash alone."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    arguments = (infer, config, verbose, sender)
    child = multiprocessing.get_context("fork").Process(target=_attempt, args=arguments)
    child.start()
    child.join(TIME_LIMIT)
    child.kill()
    child.join()
    return receiver.recv() if receiver.poll() else ("FAILS", f"exit status {child.exitcode}")


def survey(package, infer, *, share=1.0):
    """Calls `infer(config's path)` for each family, which may return a remark or raise `LeftOut`.

    Exits with 1 unless this share of the families that count runs. Call it before torch computes
    anything, since a fork loses its threads.
    """
    configs = first_configs(package)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", metavar="FAMILY", help="default: all")
    parser.add_argument("-v", "--verbose", action="store_true", help="show logs and tracebacks")
    options = parser.parse_args()
    if unknown := set(options.families) - set(configs):
        parser.error(f"{package.__name__} has no family {', '.join(sorted(unknown))}")
    counts = Counter()
    for family in options.families or configs:
        start = time.perf_counter()
        outcome, remark = _outcome(infer, configs[family], options.verbose)
        counts[outcome] += 1
        print(f"{family:22}{outcome:9}{time.perf_counter() - start:4.0f} s  {remark}", flush=True)
    counted = counts["runs"] + counts["FAILS"]
    print(f"{counts['runs']} of {counted} families run; {counts['left out']} more are left out")
    sys.exit(counts["runs"] < share * counted)
