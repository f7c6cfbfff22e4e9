//! The transport between servers, without links.
