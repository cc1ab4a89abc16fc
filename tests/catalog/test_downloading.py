"""Downloads from real servers that misbehave."""

import datetime
import email.utils
import gzip
import ipaddress
import os
import ssl
import subprocess
import sys
import time

import pytest
from catalog import mirror_server as does
from catalog.mirror_server import IMAGES, LABELS

import feedmill as fm
from feedmill.catalog import transfer
from feedmill.storage import retries

LOAD = [sys.executable, "-c", "import feedmill as fm; print(len(fm.load('mnist', 'test')))"]


def load():
    return fm.load("mnist", "test")


def test_asks_once_for_what_the_split_needs_and_prints_nothing(serve, is_mnist, capfd):
    mirror = serve()
    assert is_mnist(load()) and is_mnist(load())
    assert [request.path for request in mirror.requests] == [f"/mnist/{IMAGES}", f"/mnist/{LABELS}"]
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("script", "offsets"),
    [
        ([does.status(503), does.status(500), does.status(429), does.well], [0, 0, 0, 0]),
        ([does.hangs_up, does.well], [0, 0]),
        ([does.drops_after(200_000)], list(range(0, 1_648_877, 200_000))),
        ([does.gives_short_ranges], list(range(0, 1_648_877, 200_000))),
        ([does.drops_after(9000), does.ignores_range], [0, 9000]),
        ([does.drops_after(9000), does.status(416), does.well], [0, 9000, 0]),
        ([does.sends_without_length(lambda data: data[:9000]), does.well], [0, 9000]),
        ([does.calls_it_gzip], [0]),
        ([does.packs_it_again], [0]),
        ([does.drops_after(9000, Content_Encoding="gzip"), does.well], [0, 9000]),
        ([does.drops_after(9000), does.packs_it_again], [0, 9000]),
        ([does.sends_without_length(lambda d: does.flipped(d)[:9000]), does.well], [0, 9000, 0]),
        ([does.status(302, Location=f"/elsewhere/{IMAGES}"), does.well], [0, 0]),
        ([does.unpacked(does.well)], [0]),
        ([does.unpacked(does.sends_without_length(bytes))], [0]),
        ([does.unpacked(does.drops_after(5_000_000))], [0, 5_000_000]),
        ([does.packs_it_anew], [0]),
        ([does.drops_after(9000), does.unpacked(does.well)], [0, 9000, 0]),
        ([does.unpacked(does.drops_after(9000)), does.well], [0, 9000, 0]),
    ],
)
def test_one_unreliable_mirror_is_enough(serve, is_mnist, script, offsets):
    mirror, spare = serve(*script), serve()
    assert is_mnist(load())
    assert mirror.offsets() == offsets
    assert spare.requests == []


@pytest.mark.parametrize(
    ("behaviour", "reason"),
    [
        (does.status(403), "HTTP 403 Forbidden"),
        (does.status(404), "HTTP 404 Not Found"),
        (does.status(200, Content_Type="text/html"), "wrong content: a web page"),
        (does.sends_without_length(lambda data: does.PAGE), "wrong content: a web page"),
        (does.sends(does.flipped), "do not have the known digest"),
        (does.sends(lambda data: data[:-1]), "1,648,876 bytes, not 1,648,877"),
        (does.sends(does.flipped, Content_Encoding="gzip"), "do not have the known digest"),
        (does.unpacked(does.sends(does.flipped)), "do not have the known digest"),
        (does.never_ends, "more than 1,648,877 bytes"),
    ],
)
def test_a_hopeless_mirror_is_left_at_once(serve, is_mnist, cache, behaviour, reason):
    bad = serve(behaviour)
    with pytest.raises(fm.DownloadError, match=reason):
        load()
    assert bad.offsets() == [0]
    assert [path for path in cache.rglob("*") if path.is_file() and path.stat().st_size] == []
    good = serve()
    assert is_mnist(load())
    assert (bad.offsets(), bad.offsets(LABELS), good.offsets()) == ([0, 0], [], [0])


def test_a_web_page_does_not_cost_the_bytes_already_fetched(serve, is_mnist):
    serve(does.drops_after(9000), does.sends_without_length(lambda data: does.PAGE))
    good = serve()
    assert is_mnist(load())
    assert good.offsets() == [9000]


def test_pauses_grow_and_follow_retry_after(serve, monkeypatch):
    pauses = []
    monkeypatch.setattr(retries, "FIRST_PAUSE_SECONDS", 1)
    monkeypatch.setattr(retries.time, "sleep", lambda s: s > 0.1 and pauses.append(s))
    soon = email.utils.formatdate(time.time() + 50, usegmt=True)
    asking = [does.status(429, Retry_After=value) for value in (17, soon, 3600)]
    serve(does.status(503), does.status(503), *asking, does.well)
    load()
    assert pauses[0] < pauses[1] < pauses[2] == 17
    assert 30 < pauses[3] <= 50 and pauses[4] == 60


def test_a_redirect_is_followed_as_spelled_and_asked_for_until_it_expires(serve, is_mnist):
    old, new = (f"/{n}/a%7eb//{IMAGES}?name=a%2fb%7E%3B&sig=x%2By%3D" for n in ("old", "new"))
    script = [does.only_at(old, does.drops_after(500_000))] * 3
    mirror = serve(*script, does.only_at(new, does.gives_short_ranges))
    assert is_mnist(load())
    first = f"/mnist/{IMAGES}"
    paths = [request.path for request in mirror.requests if request.name == IMAGES]
    assert paths == [first, old, old, old, first, new, new, new, new]


def test_what_a_mirror_has_unpacked_goes_to_root_under_its_plain_name(serve, mnist_files, tmp_path):
    serve(does.unpacked(does.well))
    fm.load("mnist", "test", root=tmp_path)
    assert sorted(os.listdir(tmp_path)) == [IMAGES.removesuffix(".gz"), LABELS]
    assert (tmp_path / IMAGES[:-3]).read_bytes() == gzip.decompress(mnist_files[IMAGES])


def test_a_folder_is_a_mirror(is_mnist, mnist_files, monkeypatch, tmp_path):
    (folder := tmp_path / "a b" / "mnist").mkdir(parents=True)
    monkeypatch.delenv("FEEDMILL_OFFLINE")
    monkeypatch.setenv("FEEDMILL_MIRROR", f"{tmp_path.as_uri()},{folder.parent.as_uri()}")
    (folder / IMAGES).write_bytes(does.flipped(mnist_files[IMAGES]))
    with pytest.raises(fm.DownloadError, match="(?s)No such file.*known digest"):
        load()
    for name in (IMAGES, LABELS):
        (folder / name).write_bytes(mnist_files[name])
    assert is_mnist(load())


@pytest.mark.parametrize("slowly", [does.crawls, does.stalls_after(500), does.never_answers])
@pytest.mark.parametrize("other_works", [True, False])
def test_a_slow_mirror_is_kept_for_last(serve, is_mnist, monkeypatch, slowly, other_works):
    monkeypatch.setattr(transfer, "CRAWL_WINDOW_SECONDS", 0.1)
    monkeypatch.setattr(transfer, "HASTY_TIMEOUT_SECONDS", 0.5)
    slow, other = serve(slowly, does.well), serve(does.well if other_works else does.status(404))
    assert is_mnist(load())
    assert (len(slow.offsets()), len(other.offsets())) == (1 if other_works else 2, 1)
    assert (other.offsets()[0] > 0) == (slowly is not does.never_answers)


def test_the_only_mirror_may_crawl_and_time_out(serve, is_mnist, monkeypatch):
    monkeypatch.setattr(transfer, "CRAWL_WINDOW_SECONDS", 0)
    monkeypatch.setattr(transfer, "CRAWL_BYTES_PER_SECOND", 1e15)
    monkeypatch.setattr(transfer, "PATIENT_TIMEOUT_SECONDS", 0.5)
    mirror = serve(does.stalls_after(500), does.well)
    assert is_mnist(load())
    assert mirror.offsets() == [0, 500]


def test_the_error_lists_every_attempt_and_its_advice_works(
    serve, is_mnist, mnist_files, monkeypatch, cache
):
    busy, gone, dead = serve(does.status(503)), serve(does.status(404)), serve()
    dead.close()
    with_password = gone.url.replace("//", "//me:secret@")
    monkeypatch.setenv("FEEDMILL_MIRROR", f"{busy.url}/, {with_password},{dead.url},nonsense")
    with pytest.raises(fm.DownloadError) as caught:
        load()
    message = str(caught.value)
    assert f"{busy.url}/mnist/{IMAGES}: HTTP 503 Service Unavailable, 6 times" in message
    assert f"{gone.url}/mnist/{IMAGES}: HTTP 404" in message and "secret" not in message
    assert f"{dead.url}/mnist/{IMAGES}: cannot connect" in message
    assert f"nonsense/mnist/{IMAGES}: Invalid URL" in message
    folder = cache / message.splitlines()[-1].strip()
    for name, data in mnist_files.items():
        assert f"{name} ({len(data):,} bytes)" in message
        (folder / name).write_bytes(data)
    assert is_mnist(load())


def test_nothing_is_requested_when_downloads_are_forbidden(serve, monkeypatch, tmp_path):
    mirror = serve()
    with pytest.raises(fm.DownloadError, match=f"(?s)download=False.*{IMAGES}.*{tmp_path.name}"):
        fm.load("mnist", root=tmp_path, download=False)
    monkeypatch.setenv("FEEDMILL_OFFLINE", "1")
    with pytest.raises(fm.DownloadError, match=f"(?s)FEEDMILL_OFFLINE.*{IMAGES}"):
        fm.load_mnist()
    assert mirror.requests == []


def test_a_proxy_is_used(serve, is_mnist, monkeypatch):
    origin, proxy = serve(), serve()
    monkeypatch.setenv("FEEDMILL_MIRROR", origin.url)
    monkeypatch.setenv("http_proxy", proxy.url)
    assert is_mnist(load())
    assert (origin.requests, proxy.requests[0].path) == ([], f"{origin.url}/mnist/{IMAGES}")


@pytest.fixture
def certificate(oracle, tmp_path):
    """A file with a self-signed certificate for 127.0.0.1, and a server's context for it."""
    x509 = oracle("cryptography.x509")
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, pem = ec.generate_private_key(ec.SECP256R1()), serialization.Encoding.PEM
    name = x509.Name.from_rfc4514_string("CN=mirror")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    signed = builder.add_extension(address, critical=False).sign(key, hashes.SHA256())
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path = tmp_path / "mirror.pem"
    path.write_bytes(signed.public_bytes(pem) + secret)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path)
    return path, context


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"])
def test_a_certificate_must_be_trusted(serve, is_mnist, monkeypatch, certificate, variable):
    path, context = certificate
    mirror = serve(tls=context)
    with pytest.raises(fm.DownloadError, match="certificate was refused") as caught:
        load()
    assert mirror.requests == [] and " times" not in str(caught.value)
    monkeypatch.setenv(variable, f"{path}.absent")
    with pytest.raises(fm.DownloadError, match="pem.absent"):
        load()
    monkeypatch.setenv(variable, str(path))
    assert is_mnist(load())


def test_eight_processes_download_each_file_once(serve):
    def hesitates(request, data):
        time.sleep(1)
        does.well(request, data)

    mirror = serve(hesitates)
    processes = [subprocess.Popen(LOAD, stdout=subprocess.PIPE, text=True) for _ in range(8)]
    assert [process.communicate()[0] for process in processes] == ["10000\n"] * 8
    assert [request.name for request in mirror.requests] == [IMAGES, LABELS]


def test_a_killed_download_blocks_nobody_and_is_resumed(serve, cache):
    mirror = serve(does.stalls_after(700_001), does.well)
    with subprocess.Popen(LOAD) as holder:
        while not any(path.stat().st_size == 700_001 for path in cache.rglob("*.partial")):
            assert holder.poll() is None
            time.sleep(0.01)
        waiter = subprocess.Popen(LOAD, stdout=subprocess.PIPE, text=True)
        holder.kill()
    assert waiter.communicate()[0] == "10000\n"
    assert mirror.offsets() == [0, 700_001]


KILLER = """
import os, random, shutil, signal, time
import feedmill as fm, requests

def load():
    return [column.tobytes() for column in fm.load("mnist", "test")[:].values()]

expected, rng, span, killed = load(), random.Random(0), 0.05, 0
while killed < 100:
    shutil.rmtree(os.environ["FEEDMILL_CACHE"])
    for _ in range(4):  # Each goes on from what the one before has left.
        if not (child := os.fork()):
            status = 1
            try:
                status = load() != expected
            finally:
                os._exit(status)
        time.sleep(rng.uniform(0, span))
        os.kill(child, signal.SIGKILL)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, -signal.SIGKILL)
        span *= 1.1 if status else 0.6  # Keeps the kills inside the work, on any machine.
        if not status:
            break
        killed += 1
    assert load() == expected
"""


def test_downloads_killed_at_random_moments(serve, is_mnist, absent):
    if not hasattr(os, "fork"):
        absent("this system cannot fork")

    def trickles(request, data):
        part = request.begin_range(data)
        for at in range(0, len(part), 100_000):
            request.wfile.write(part[at : at + 100_000])
            time.sleep(0.003)

    mirror = serve(trickles)
    subprocess.run([sys.executable, "-c", KILLER], check=True)
    assert any(mirror.offsets()) and is_mnist(load())
