"""python -m tests.benchmarks [NAME ...]: print the comparisons that docs/performance.md selects from.

The exit status is 1 if any value differs from that of its peer.
"""

import sys
import warnings
from importlib import import_module
from pathlib import Path

from tests.benchmarks.harness import BENCHMARKS, CASE_TABLE_HEADER, Case, run_case


def run_benchmark(name):
    """Print the table of the benchmark called `name`, and return whether all its values agree with the peers'."""
    print(f"\n### {name.replace('_', ' ').capitalize()}\n")
    all_values_agree = True
    for index, case_or_line in enumerate(BENCHMARKS[name]()):
        if not isinstance(case_or_line, Case):
            print(case_or_line, flush=True)
            continue
        if index == 0:
            print(CASE_TABLE_HEADER)
        row, values_agree = run_case(case_or_line)
        all_values_agree &= values_agree
        print(row, flush=True)
    return all_values_agree


if __name__ == "__main__":
    for path in sorted(Path(__file__).parent.glob("[a-z]*.py")):
        import_module(f"tests.benchmarks.{path.stem}")  # registers its benchmarks
    warnings.simplefilter("ignore")
    agreements = [run_benchmark(name) for name in sys.argv[1:] or BENCHMARKS]
    sys.exit(0 if all(agreements) else 1)
