"""Look at a running engine from outside: telemetry, signs of work, the capture of a failure, and injected faults."""
