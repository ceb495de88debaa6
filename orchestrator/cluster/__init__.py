"""Host facts, and the life of a cluster: up, Ray, servers, down."""
