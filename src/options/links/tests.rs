//! Blocks and flags in; links' options or messages out.
