"""Downloads from a local server that misbehaves to order."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from oclbench.data.catalogue import Download
from oclbench.data.prepare import fetch
from oclbench.support.errors import InputError
from oclbench.support.reporter import Reporter

CONTENT = np.random.default_rng(0).bytes(10_000)
PART = Path("downloads/set.tar.part")


@pytest.fixture
def site(monkeypatch):
    """Each request takes the next of `faults`: a status to answer with, or a number of bytes to stop after."""
    site = SimpleNamespace(faults=[], has_ranges=True, starts=[], pauses=[])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            site.starts.append(int(self.headers.get("Range", "0").strip("bytes=-")))
            start, fault = site.starts[-1] * site.has_ranges, site.faults.pop(0) if site.faults else {}
            if "status" in fault or start >= len(CONTENT):
                self.send_error(fault.get("status", 416))
                return
            self.send_response(206 if start else 200)
            self.send_header("Content-Length", len(CONTENT) - start)
            if start:
                self.send_header("Content-Range", f"bytes {start}-{len(CONTENT) - 1}/{len(CONTENT)}")
            self.end_headers()
            self.wfile.write(CONTENT[start:][: fault.get("cut")])

        def log_message(self, *_):
            pass

    def download():
        url = f"http://127.0.0.1:{server.server_port}/set.tar"
        return fetch(Download(url, hashlib.md5(CONTENT).hexdigest(), "set"), PART.parent, Reporter())

    site.download = lambda: download().read_bytes()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("oclbench.data.prepare.time", SimpleNamespace(sleep=site.pauses.append))
    PART.parent.mkdir()
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield site
        server.shutdown()


def test_it_goes_on_for_as_long_as_each_try_gets_further(site):
    site.faults = [{"cut": 1000}] * 9
    assert site.download() == CONTENT
    assert not PART.exists()
    assert (site.starts, site.pauses) == (list(range(0, 10_000, 1000)), [1] * 9)


def test_it_backs_off_then_gives_up_and_the_next_command_resumes(site):
    site.faults = [{"cut": 9990}, {"status": 503}, {"status": 429}, {"cut": 0}, {"status": 500}]
    with pytest.raises(InputError, match=r"Error 500.*Repeat the command.*parquet"):
        site.download()
    assert site.pauses == [1, 2, 4, 8]
    assert (site.download(), site.starts) == (CONTENT, [0] + [9990] * 5)


@pytest.mark.parametrize("status", [403, 404])
def test_a_refusal_is_not_retried_and_costs_no_bytes(site, status):
    PART.write_bytes(CONTENT[:500])
    site.faults = [{"status": status}]
    with pytest.raises(InputError, match=f"Error {status}"):
        site.download()
    assert (site.starts, PART.read_bytes()) == ([500], CONTENT[:500])


def test_a_server_that_ignores_range_cannot_hold_it_for_ever(site):
    site.has_ranges, site.faults = False, [{"cut": 6000}, *[{"cut": 100}, {"cut": 5000}] * 2]
    with pytest.raises(InputError, match="cut off after 5,000 of 10,000"):
        site.download()
    assert site.download() == CONTENT


@pytest.mark.parametrize("part", [CONTENT, bytes(500), bytes(20_000)], ids=["whole", "corrupt", "too long"])
def test_a_part_is_used_only_if_it_is_right(site, part):
    PART.write_bytes(part)
    if part != CONTENT:
        with pytest.raises(InputError, match=r"MD5 checksum.*Repeat"):
            site.download()
    assert site.download() == CONTENT


def test_a_mirror_may_be_a_folder(site, monkeypatch):
    monkeypatch.setenv("OCLBENCH_MIRROR", Path.cwd().as_uri())
    with pytest.raises(InputError, match="No such file"):
        site.download()
    Path("set.tar").write_bytes(CONTENT)
    assert (site.download(), site.pauses, site.starts) == (CONTENT, [], [])
