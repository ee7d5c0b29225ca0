"""An App's stored state while it is being changed: its inventory, and the history of its revisions."""
