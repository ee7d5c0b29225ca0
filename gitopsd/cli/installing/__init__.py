"""What `gitopsd install` puts in a cluster, and how.

The command describes the installation as a `Wanted`. installer.py writes it to the cluster or exports it, with the
daemon's own objects from manifests.py and the `FirstApp` from first_app.py.
"""
