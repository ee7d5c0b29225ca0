"""Sends notifications to the receivers that Notifiers name.

The leader tells `Notifications` of every reconcile and fetch. For each App, a `Tracker` turns those into notices and
alerts, and `Verdicts` turns them into commit statuses. Each Notifier has a `Channel`, which picks the items that it
wants and queues them in an `Outbox`. The Outbox's thread delivers them with the `Sender` of the Notifier's type
(types/).
"""
