import os
import secrets
import subprocess
import sys


def new_name():
    return f"gitopsd-{secrets.token_hex(5)}"


def run_install(*arguments, **variables):
    argv = [sys.executable, "-m", "gitopsd", "install", *map(str, arguments)]
    return subprocess.run(argv, env=os.environ | variables, capture_output=True, text=True, timeout=200)


def install(cluster, namespace, *arguments, url, status=0, **variables):
    flags = [f"--url={url}", f"--kubeconfig={cluster.kubeconfig}", f"--state-namespace={namespace}"]
    finished = run_install(*flags, *arguments, **variables)
    assert finished.returncode == status, finished.stderr
    return finished
