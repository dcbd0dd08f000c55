import re
import subprocess
import sys

from tests.support.helpers import ROOT


def benchmarks(*arguments):
    command = [sys.executable, "-m", "benchmarks", *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def test_every_benchmark_that_the_docs_name_is_listed():
    docs = "".join(path.read_text("utf-8") for path in ROOT.glob("docs/*.md"))
    named = set(re.findall(r"python -m benchmarks (\w+)", docs))
    assert named and named <= set(re.findall(r"(?m)^  (\w+)", benchmarks().stdout))


def test_an_unknown_benchmark_is_wrong_usage():
    assert benchmarks("common").returncode == 2
