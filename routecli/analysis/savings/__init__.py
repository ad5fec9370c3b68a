"""The search for savings of `routecli recommend`, which needs no policy."""
