"""The daemon's HTTP server: the API, the probes, the push webhooks and the web page.

`gitopsd run` gives a `WebServer` (server.py) the daemon as its `Backend` (backend.py). This package and `daemon` never
import each other. A request meets `PathPrefix`, then `AccessGuard` (auth/), then `Forwarding`, which sends a standby's
API calls to the leader, and then a route (routes/, hooks/ or page/). Routes run on one event loop and hand blocking
work to a `Lane` (waiting.py). Their replies are built from the models in models.py and views/.
"""
