"""Labels and manifests in the forms that trainers load. No source is ever written to."""
