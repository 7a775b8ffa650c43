"""Pages: reports, the cloud viewer and the operator's station."""
