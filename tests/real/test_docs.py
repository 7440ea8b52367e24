"""The blocks of the docs that need Python's packages. tests/e2e/docs/ runs the others."""

import json
import re
import subprocess
import sys
from pathlib import Path

from servers import MODEL, Router

ROOT = Path(__file__).parents[2]
INSTALL_SECONDS = 600


def blocks(language):
    """Of all pages, so that a new one fails the test that unpacks them."""
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("examples/**/*.md")]
    fence = re.compile(rf"^ *```{language}\n(.*?)^ *```", re.S | re.M)
    return [block for page in pages for block in fence.findall(page.read_text())]


def run(command, cwd):
    done = subprocess.run(
        command, cwd=cwd, capture_output=True, text=True, timeout=INSTALL_SECONDS, check=False
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_docs_batch_gets_an_answer_for_each_line(engines, tmp_path):
    (program,), (lines,) = blocks("python"), blocks("jsonl")
    (tmp_path / "requests.jsonl").write_text(lines)
    flags = ["--enable-batch-api", "--file-storage-path", tmp_path / "storage"]
    with Router(engines, tmp_path, *flags, "--static-aliases", f"llama:{MODEL}") as router:
        assert "http://localhost:8001" in program
        program = program.replace("http://localhost:8001", router.url)
        output = run([sys.executable, "-c", program], tmp_path)
    results = [json.loads(line) for line in output.strip().split("\n")]
    statuses = {result["custom_id"]: result["response"]["status_code"] for result in results}
    assert statuses == {"a": 200, "b": 200}


def hits_and_false_hits(text):
    counts = re.search(r"\| with the guards \| (\d+) of (\d+),[^|]*\| (\d+) of (\d+),", text)
    return [int(count) for count in counts.groups()]


def test_docs_give_the_accuracy_that_their_commands_measure():
    (block,) = [block for block in blocks("sh") if "bench/questions.sh" in block]
    held_out, tuning = (run(["bash", "-c", line], ROOT) for line in block.splitlines())
    hits, *others = hits_and_false_hits(held_out)
    page = (ROOT / "docs/semantic-cache-accuracy.md").read_text()
    documented_hits, *documented = hits_and_false_hits(page)
    # Another processor rounds differently, and may move a pair across the threshold.
    assert abs(hits - documented_hits) <= 2
    assert others == documented
    assert hits_and_false_hits(tuning)[2:] == [1, 168]
