"""Reads the log of a failed `cargo test` under Wine, and prints the tests that Wine itself broke.

Usage: wine_failures.py LOG    Exits 1 unless those tests are the only thing that went wrong.
"""

import re
import sys
from pathlib import Path

# Under load, Wine 8 now and then fails to start a process, or loses its link to the wineserver.
WINE_FAULT = re.compile(r"wine client error|os error 1359|code: 1359")
FAILURE = re.compile(
    r"^---- (\S+) stdout ----$(.*?)(?=^---- \S+ stdout ----$|^failures:$)", re.M | re.S
)


def broken_by_wine(log: str) -> list[str]:
    failed = [int(count) for count in re.findall(r"^test result: .* (\d+) failed;", log, re.M)]
    if len(failed) != len(re.findall(r"^ +Running ", log, re.M)):
        sys.exit("a test binary crashed or timed out")
    said = dict(FAILURE.findall(log))
    if not said or len(said) != sum(failed):
        sys.exit("the run failed, but not in tests that its log names")
    if real := [test for test, output in said.items() if not WINE_FAULT.search(output)]:
        sys.exit(f"these failed with no sign of a fault of Wine's: {', '.join(real)}")
    return list(said)


if __name__ == "__main__":
    print("\n".join(broken_by_wine(Path(sys.argv[1]).read_text(errors="replace"))))
