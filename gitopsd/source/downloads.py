"""Another import path for `gitopsd.source.http.download`."""

from gitopsd.source.http import download as download
