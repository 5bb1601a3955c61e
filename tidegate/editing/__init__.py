"""Help with writing a `cluster.yaml`: a starter file, and a schema for editors."""
