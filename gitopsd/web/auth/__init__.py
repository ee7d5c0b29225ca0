"""Who is calling the API, and what they may do.

`AccessGuard` (authentication.py) finds the `Principal` of each request under /api before it is routed. Each route then
names its verb with `allowed_to`, and `authorize` (authorization.py) decides. credentials.py reads the files that hold
the tokens and the webhook secrets.
"""
