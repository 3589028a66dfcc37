//! Rolling restarts.
