"""Runs one module of CPython's tests, and prints the name of each case that passes.

Standard input names the cases to leave out.
"""

import subprocess
import sys
from xml.etree import ElementTree

REPORT = "/tmp/report.xml"
OPTIONS = ["--verbose", "--timeout=1200", "--ignorefile=/dev/stdin", f"--junit-xml={REPORT}"]

subprocess.run([sys.executable, "-m", "test", *OPTIONS, sys.argv[1]], stdout=sys.stderr)
for case in ElementTree.parse(REPORT).iter("testcase"):
    if not any(detail.tag in ("error", "failure", "skipped") for detail in case):
        print(case.get("name"))
