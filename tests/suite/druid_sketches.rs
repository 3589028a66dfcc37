//! Sketches that are built here and merged by Druid.
