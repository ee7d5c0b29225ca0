"""The replies that the web page reads, each made from a `FleetState`."""
