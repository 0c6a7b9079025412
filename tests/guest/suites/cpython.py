"""Runs one module of CPython's tests, and prints the name of each case that passes."""

import subprocess
import sys
from xml.etree import ElementTree

REPORT = "/tmp/report.xml"

subprocess.run([sys.executable, "-m", "test", "-W", "--junit-xml", REPORT, sys.argv[1]], stdout=2)
for case in ElementTree.parse(REPORT).iter("testcase"):
    if not any(detail.tag in ("error", "failure", "skipped") for detail in case):
        print(case.get("name"))
