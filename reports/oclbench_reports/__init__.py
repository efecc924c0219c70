"""Tables and figures from records and manifests alone: no torch, method code or dataset."""
