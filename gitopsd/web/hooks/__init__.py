"""Push webhooks, by which a forge says that a repository has changed.

routes.py makes one route under /hooks for each `Forge` in the table of forges.py. The route reads a `Delivery`
(delivery.py), has the `Forge` check its proof and name the repository, and tells the `Backend`. A webhook only sets
off a fetch: what is deployed never comes from its payload.

receivers.py is the route of Flux's Receivers, under /hook. receiver_types.py checks its calls.
"""
