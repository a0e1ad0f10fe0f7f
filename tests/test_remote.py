"""Files from real servers on loopback."""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import awkward as ak
import pytest
import trustme
from processes import SCRIPTS, free_port, listens, started, sums, until
from samples import HEAVY_GLUINO, read_branches, write_branches

from coffea_recast.cli.main import main

XROOTD = os.environ.get("XROOTD_SERVER") or shutil.which("xrootd")
HTTPS_SERVER = """
import ssl, sys
from aiohttp import web
context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
context.load_cert_chain(sys.argv[1])
app = web.Application()
app.router.add_static("/", ".")
web.run_app(app, host="127.0.0.1", port=int(sys.argv[2]), ssl_context=context)
"""
NAMES = ["events.root", "events.parquet"]


def words(out, *inputs):
    return ["run", *map(str, inputs), "--search", "rpv", "--no-taggers", "--out", str(out)]


@pytest.fixture(scope="module")
def served():
    """A folder that anybody may read, since an XRootD server will not run as root."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        events = ak.Array(read_branches(HEAVY_GLUINO))
        write_branches(folder / NAMES[0], ak.unzip(events[:160], how=dict))
        ak.to_parquet(events[160:], folder / NAMES[1], row_group_size=100)
        for path in (folder, *folder.iterdir()):
            path.chmod(0o777)
        yield folder


@pytest.fixture(scope="module")
def expected(served, tmp_path_factory):
    out = tmp_path_factory.mktemp("local")
    assert main(words(out, *(served / name for name in NAMES))) == 0
    return sums(out)


def check(base, out, expected, **options):
    urls = [f"{base}/{name}" for name in (*NAMES, "missing.root")]
    more = "--chunksize", 80, "--workers", 2, "--skip-bad-files"
    with started(
        SCRIPTS / "coffea-recast", *words(out, *urls, *more), stderr=None, **options
    ) as run:
        assert run.wait(120) == 0
    (lost,) = json.loads((out / "summary.json").read_text())["datasets"]["signal"]["lost"]
    assert (lost["file"], sums(out)) == (urls[-1], expected)


def test_https(tmp_path, served, expected):
    authority, port = trustme.CA(), free_port()
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        tmp_path / "key.pem"
    )
    with started(sys.executable, "-c", HTTPS_SERVER, tmp_path / "key.pem", port, cwd=served):
        until(lambda: listens(port))
        trusting = os.environ | {"SSL_CERT_FILE": str(tmp_path / "authority.pem")}
        check(f"https://127.0.0.1:{port}", tmp_path / "out", expected, env=trusting)


def test_a_server_that_sends_only_whole_files_is_named(tmp_path, served, capsys):
    port = free_port()
    with started(sys.executable, "-m", "http.server", "--bind", "127.0.0.1", port, cwd=served):
        until(lambda: listens(port))
        assert main(words(tmp_path, f"http://127.0.0.1:{port}/{NAMES[0]}")) == 1
    assert "cannot send a part of a file" in capsys.readouterr().err


@pytest.mark.skipif(not XROOTD, reason="there is no xrootd on the PATH, and no XROOTD_SERVER")
def test_xrootd(tmp_path, served, expected):
    port = free_port()
    settings = (
        f"all.export / r/o\noss.localroot {served}\nall.adminpath {served}\nall.pidpath {served}\n"
    )
    # It listens on every interface, so it is told to serve this machine only.
    (served / "xrootd.cfg").write_text(
        settings + "xrd.allow host localhost\nxrd.allow host 127.0.0.1\n"
    )
    user = ["-R", "nobody"] * (os.getuid() == 0)
    with started(XROOTD, "-p", port, "-c", served / "xrootd.cfg", "-I", "v4", *user, cwd=served):
        until(lambda: listens(port), 30)
        check(f"root://127.0.0.1:{port}/", tmp_path, expected)
