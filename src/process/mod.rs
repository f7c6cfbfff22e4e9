//! The server as a program: its command line, log, files, signals and exit status.

mod log;
