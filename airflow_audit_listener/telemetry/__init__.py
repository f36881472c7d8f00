"""OpenTelemetry's settings and wire, shared by tasks and the courier."""
