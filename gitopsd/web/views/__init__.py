"""The replies that the web page reads: the fleet, an App's overview, an object's fields and the commit search.

Each module holds one reply's models, which follow the rules in `web.models`, and the function that builds it from a
`FleetState`. `web.routes.views` calls those functions. Times are in RFC 3339, and empty where they are unknown.
"""
