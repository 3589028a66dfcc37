//! Metrics, health checks, logs and the dashboard.
