"""User-interface elements that the set-up, live and review views share."""
