"""One harness under libFuzzer: `python -m fuzz.worker HARNESS FOLDER SECONDS`."""

import signal
import sys
import time
import traceback
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["feedmill"], exclude=["feedmill.storage"]):
    from feedmill import kernels
    from fuzz.harnesses import HARNESSES

MOST_SECONDS = 10  # Of CPU for one input, so that a busy machine makes no findings.


class Hang(BaseException):
    """Not an Exception, which a parser might catch."""


def _give_up(*_):
    raise Hang


def main(name, folder, seconds):
    assert kernels.active() == "native", "the sanitized kernels did not load"
    assert kernels.jpeg_decoder() == "libjpeg-turbo", "the sanitized decoder did not load"
    harness, corpus = HARNESSES[name], folder / "corpus" / name
    corpus.mkdir(parents=True, exist_ok=True)

    signal.signal(signal.SIGVTALRM, _give_up)

    def check(data):
        signal.setitimer(signal.ITIMER_VIRTUAL, MOST_SECONDS)
        try:
            harness.check(data)
        except (Exception, Hang) as error:  # Keep the shortest input for each fault, and go on.
            frames = traceback.extract_tb(error.__traceback__)
            own = [f for f in frames if str(folder) in f.filename and f.name != "_give_up"][-1]
            fault = f"{name}-{type(error).__name__}-{Path(own.filename).stem}-{own.name}"
            path = folder / "findings" / fault
            if not path.exists() or len(data) < path.stat().st_size:
                path.write_bytes(data)
                path.with_name(f"{fault}.txt").write_text(traceback.format_exc(), errors="replace")
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)

    def mutate(data, most, seed):
        if seed % 4 and hasattr(harness, "mutate"):
            try:
                return harness.mutate(data, seed)[:most]
            except (ValueError, RecursionError):
                pass
        return atheris.Mutate(data, most)

    # Formats are imported when first used.
    with atheris.instrument_imports(include=["feedmill"], exclude=["feedmill.storage"]):
        for number, seed in enumerate(harness.seeds()):
            (corpus / f"seed-{number}").write_bytes(seed)
            check(seed)
    print(f"start-up: {time.process_time()}", file=sys.stderr, flush=True)
    options = [f"-max_total_time={seconds}", "-max_len=4096", "-rss_limit_mb=4096"]
    options += ["-timeout=1200", "-len_control=0", "-report_slow_units=100000"]
    options += ["-print_final_stats=1", f"-artifact_prefix={folder}/findings/{name}-"]
    atheris.Setup([name, str(corpus), *options], check, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))
