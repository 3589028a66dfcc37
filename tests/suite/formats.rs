//! Formats other than JSON and text.
