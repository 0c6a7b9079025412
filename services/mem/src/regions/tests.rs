//! Regions against a model that keeps each page by itself.
