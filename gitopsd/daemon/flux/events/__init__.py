"""The events that Flux's controllers would have sent about its resources.

`FluxEvents` (teller.py) is shown each status that the FluxController has looked at, and hears what each reconcile
wrote. The rules in changes.py say which events follow from those. Each becomes a Kubernetes Event, and goes to the
Alerts.
"""
