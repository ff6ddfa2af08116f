"""What the proxy adds to a small HTTPS request on a new connection, as the skill's own clock sees it."""

import statistics
import subprocess
import sys
import time

from benchmarks.measure import print_table
from tests.support import web

# The client's context is made first, since loading authorities costs the same with no proxy.
CODE = """
import os, ssl, time, urllib.request

def run(args):
    # The proxy's own authority is the bundle's last.
    trusted = args["authority"] or "-----BEGIN" + open(os.environ["SSL_CERT_FILE"]).read().rpartition("-----BEGIN")[2]
    context = ssl.create_default_context(cadata=trusted)
    opener = urllib.request.build_opener(urllib.request.HTTPSHandler(context=context))
    request = urllib.request.Request(args["url"], headers={"X-Key": os.environ.get("KEY", "")})
    began = time.perf_counter()
    opener.open(request).read()
    return (time.perf_counter() - began) * 1000
"""
# The same function in a fresh fork on the host, with no proxy.
DIRECT = """
import encodings.idna, json, statistics, sys
times = []
for _ in range(200):
    source, sink = os.pipe()
    if not os.fork():
        os.write(sink, str(run({"authority": sys.argv[1], "url": sys.argv[2]})).encode())
        os._exit(0)
    times.append(float(os.read(source, 99)))
    os.wait(), os.close(source), os.close(sink), time.sleep(0.005)
print(statistics.median(times))
"""


def run(stack):
    authority = web.AUTHORITY.cert_pem.bytes().decode()
    with web.serve() as tunnelled, web.serve() as bound:
        permissions = {"network": [tunnelled.host, bound.host], "secrets": ["KEY"]}
        tenant = stack.tenant("egress", domains={"orders": {"permissions": permissions}, "finance": {}})
        tenant.secret("KEY", "a-secret-value", bound.host)
        tenant.publish("get", "import encodings.idna" + CODE, permissions=permissions)
        command = [sys.executable, "-c", CODE + DIRECT, authority, tunnelled.url]
        direct = float(subprocess.run(command, capture_output=True, check=True, env={}).stdout)
        rows = [("no proxy", direct, "")]
        for title, server, trusted in (("tunnel", tunnelled, authority), ("with a secret put in", bound, "")):
            args = {"url": server.url, "authority": trusted}
            median = statistics.median((time.sleep(0.005), tenant.data("get", args))[1] for _ in range(200))
            rows.append((title, median, median - direct))
    print_table(("HTTPS request", "median ms", "added ms"), rows)
