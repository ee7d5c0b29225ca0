"""The web page: plain ES modules and CSS in static/, and the routes that serve them.

The page gets all of its data from /api/v1, mostly from the replies that `web.views` builds.
"""
